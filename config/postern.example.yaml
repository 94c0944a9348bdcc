# Postern's policy: what each agent may reach, and with which credentials.
# To turn a setting on, remove the # at the very start of its lines.
#
#   postern check                                        finds errors
#   postern explain coder GET https://api.github.com/    shows which rule decides
#   postern reload                                       applies this file to a running gateway
#   man postern.yaml                                     explains the keys
version: 1

# A credential says where a secret is kept and which requests may carry it.
# Never put the secret itself in this file.
credentials:
#  github:
#    from: env:GITHUB_TOKEN           # or file:, dotenv:, store:, command:, vault:, systemd:
#    hosts: [api.github.com, github.com]
#    env: [GITHUB_TOKEN, GH_TOKEN]    # the agent finds a placeholder in these
#    user: x-access-token             # the only name that Basic may carry beside it
#  billing:
#    from: file:billing.key           # relative to this file
#    hosts: [api.billing.example]
#    places: ["header:X-Billing-Key"] # or query:NAME; instead of the default places
#    add: "X-Billing-Key: {secret}"   # sent when the agent sends no token
#    files: {.billingrc: "key={token}"}   # a placeholder in a file of the agent's home
#    prefix: sk-                      # for clients that check a key's shape
#    max_ttl: 15m                     # of a token from `postern token`
#    foreign_ok: ["api.billing.example/uploads/**"]

# A rule is [METHOD[,METHOD...] ][SCHEME://]HOST[:PORT][/PATH]. In a path, * is any text within
# one segment and ** is everything below. Deny beats ask, ask beats allow, and what no rule
# matches is refused. Keep rules in quotes: YAML gives * and commas meanings of its own.
agents:
  coder:
#    services: [anthropic]            # presets: rules and a credential for a known provider
#    sandbox: {workspace: write, protect: [Makefile], memory: 4G, pids: 1024}   # for postern run
#    credentials: [github, billing]   # a grant opens no host by itself
    allow:
      - "GET,HEAD api.github.com"
#      - "POST api.github.com/repos/acme/*/pulls"
#      - "GET api.billing.example/v1/**"
#    unlisted: ask
#    ask:
#      - "POST api.billing.example/v1/refunds"
    deny:
      - "api.github.com/user/keys/**"

# A role narrows an agent's rules for one session: postern session new coder --role reader
#roles:
#  reader:
#    allow: ["GET,HEAD *"]

# Private, loopback and cloud metadata addresses are refused unless pin or private opens them.
#network:
#  pin: {api.billing.example: "127.0.0.1:8443"}   # dial this for the name
#  private: ["*.corp.example"]                    # names that may have private addresses
#  trust: [corp-ca.pem]                           # beside the system's roots
#  resolver: "127.0.0.1:5353"                     # instead of the system's

# The ports of `postern serve`. The console is off unless it is set.
#listen:
#  proxy: "127.0.0.1:8790"
#  console: "127.0.0.1:8791"

# Sizes, counts and time-outs. These are the defaults.
#limits:
#  head_size: 128K
#  response_timeout: 10m

# Without these, the audit log is kept whole. With them, its oldest files are removed.
#audit:
#  keep: 4G
#  max_age: 90d

# More rules for the runs in a directory that use only flags. `postern allow --save` adds them.
#directories:
#  ~/src/site:
#    allow: [docs.example.com]

# A program that is told of refused hosts, and of requests that wait for approval.
#notify: [notify-send, Postern]

# An Open Policy Agent server that must allow each request too.
#opa:
#  url: http://127.0.0.1:8181/v1/data/postern/decision

# For sources such as vault:secret/billing#key.
#vault:
#  address: https://vault.corp.example:8200
#  token: env:VAULT_TOKEN

# The key for the secrets of `postern secret set`. Without it, Postern makes a key file.
#store:
#  passphrase: env:STORE_PASSPHRASE
