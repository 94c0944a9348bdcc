# GitHub: the API, gh, and git over HTTPS. Without a token, what is public can be read.
version: 1
credentials:
  github:
    from: [env:GH_TOKEN, env:GITHUB_TOKEN] # in gh's order
    optional: true
    logins:
      - name: your GitHub login
        # Without --hostname, GH_HOST could make this the token of another server.
        from: {command: [gh, auth, token, --hostname, github.com], timeout: 10s, cache: 1m}
        renew: gh auth login
        directory: [$GH_CONFIG_DIR, $XDG_CONFIG_HOME/gh, ~/.config/gh]
        hide: hosts.yml
    hosts:
      - api.github.com
      - uploads.github.com
      - github.com
      - codeload.github.com
      - raw.githubusercontent.com
    env: [GH_TOKEN, GITHUB_TOKEN]
    files:
      .config/git/config: |
        [credential "https://github.com"]
            helper = "!f() { echo username=x-access-token; echo password={token}; }; f"
agents:
  github:
    credentials: [github]
    allow:
      - api.github.com
      - uploads.github.com
      - GET,HEAD github.com
      - POST github.com/*/*/git-upload-pack
      - POST github.com/*/*/git-receive-pack
      - POST github.com/*/*/info/lfs/**
      # Archives, files, releases' assets and large files are fetched from these.
      - GET,HEAD codeload.github.com
      - GET,HEAD raw.githubusercontent.com
      - GET,HEAD objects.githubusercontent.com
      - GET,HEAD release-assets.githubusercontent.com
      - GET,HEAD media.githubusercontent.com
      - GET,HEAD github-cloud.githubusercontent.com
    deny:
      # These issue tokens.
      - github.com/login/**
      - api.github.com/authorizations/**
      - api.github.com/applications/**
      - api.github.com/app-manifests/**
      - api.github.com/app/installations/*/access_tokens
      - api.github.com/copilot_internal/**
      # A repository is /repos/OWNER/NAME or /repositories/ID; the shorter form also covers
      # organisations and enterprises.
      - api.github.com/repos/*/*/actions/runners/*-token
      - api.github.com/repos/*/*/actions/runners/generate-jitconfig
      - api.github.com/*/*/actions/runners/*-token
      - api.github.com/*/*/actions/runners/generate-jitconfig
      # This would revoke the token that Postern holds, for every session.
      - DELETE api.github.com/installation/token
      # These would make a key of the agent's own into a credential.
      - POST api.github.com/user/keys
      - POST api.github.com/user/gpg_keys
      - POST api.github.com/user/ssh_signing_keys
      - POST api.github.com/repos/*/*/keys
      - POST api.github.com/repositories/*/keys
    files:
      .config/git/config: |
        [url "https://github.com/"]
            insteadOf = git@github.com:
            insteadOf = ssh://git@github.com/
