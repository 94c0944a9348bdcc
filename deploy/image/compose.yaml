# The gateway in one container, and the agent in another that has no network. All that they share
# is the session's directory. After `make image`, or a build of the Containerfile as localhost/postern:
#
#   BILLING_KEY=... docker compose -f deploy/image/compose.yaml run --rm agent python3 agent.py
name: postern

x-locked: &locked
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  gateway:
    <<: *locked
    image: localhost/postern
    command: [serve, --session, coder, --session-dir, /session]
    user: "10001:10001"
    environment:
      BILLING_KEY: ${BILLING_KEY:?give the gateway the key}
    volumes:
      - ${POLICY:-./postern.yaml}:/etc/postern/postern.yaml:ro
      - state:/var/lib/postern
      - session:/session

  agent:
    <<: *locked
    image: ${AGENT_IMAGE:-localhost/postern}
    entrypoint: [postern, enter, --dir, /session, --]
    command: [python3, agent.py]
    user: "10003:10003"
    network_mode: none
    init: true
    depends_on: [gateway]
    environment:
      HOME: /tmp
    tmpfs: [/tmp]
    volumes:
      - session:/session:ro
      - ${WORKSPACE:-workspace}:/workspace

volumes:
  state:
  session:
  workspace:
