# GitLab.com: the API, glab, and git over HTTPS. Without a token, what is public can be read.
version: 1
credentials:
  gitlab:
    from: [env:GITLAB_TOKEN, env:GITLAB_ACCESS_TOKEN]
    optional: true
    hosts: [gitlab.com]
    env: GITLAB_TOKEN
    places:
      - header:Private-Token
      - header:Authorization
      # GitLab reads keys from these too, so they must not carry someone else's.
      - header:Job-Token
      - header:Deploy-Token
      - query:private_token
      - query:access_token
      - query:job_token
    files:
      .config/git/config: |
        [credential "https://gitlab.com"]
            helper = "!f() { echo username=oauth2; echo password={token}; }; f"
agents:
  gitlab:
    credentials: [gitlab]
    # Groups nest to any depth, so no pattern could single out git's paths.
    allow: [gitlab.com]
    deny:
      # These issue or show tokens. A * at the end covers the .json that GitLab lets paths end with.
      - gitlab.com/oauth/**
      - gitlab.com/jwt/**
      - gitlab.com/api/*/applications*/**
      - POST gitlab.com/api/*/personal_access_tokens*/**
      - POST gitlab.com/api/*/user/*_tokens*/**
      - POST gitlab.com/api/*/*/*/*_tokens*/**
      - gitlab.com/api/*/service_accounts*/**
      - gitlab.com/api/*/*/*/service_accounts*/**
      - gitlab.com/api/*/projects/*/triggers*/**
      - gitlab.com/api/*/projects/*/cluster_agents/*/tokens*/**
      - POST gitlab.com/api/*/runners*/**
      - POST gitlab.com/api/*/user/runners*
      - POST gitlab.com/api/*/*/*/runners*/**
      # These would revoke the user's own token, as `self` or by its id.
      - DELETE gitlab.com/api/*/personal_access_tokens*/**
      - DELETE gitlab.com/api/*/*/*/access_tokens*/**
      # These would make a key of the agent's own into a credential.
      - POST gitlab.com/api/*/user/*keys*
      - POST gitlab.com/api/*/users/*/*keys*
      - POST gitlab.com/api/*/projects/*/deploy_keys*/**
      # CI variables are other secrets, in the clear.
      - gitlab.com/api/*/*/*/variables*/**
    files:
      .config/git/config: |
        [url "https://gitlab.com/"]
            insteadOf = git@gitlab.com:
            insteadOf = ssh://git@gitlab.com/
