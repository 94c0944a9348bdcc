# OpenAI's API with an API key, for the SDKs and for Codex; or Codex with a ChatGPT login.
version: 1
credentials:
  openai:
    from: [env:OPENAI_API_KEY, env:CODEX_API_KEY]
    hosts: [api.openai.com]
    env: OPENAI_API_KEY
    prefix: sk-
    files:
      .codex/auth.json: '{"auth_mode": "apikey", "OPENAI_API_KEY": "{token}"}'
    logins:
      - name: your ChatGPT login
        directory: &codex_home [$CODEX_HOME, ~/.codex]
        from: json:auth.json#tokens.access_token
        expires: tokens.access_token.exp
        renew: codex login
        fields:
          account: tokens.account_id
          plan: tokens.id_token.https://api.openai.com/auth.chatgpt_plan_type
        # The token opens all of the user's ChatGPT, so these are only what Codex needs.
        hosts:
          - GET,POST chatgpt.com/backend-api/codex/responses # GET opens its WebSocket
          - POST chatgpt.com/backend-api/codex/responses/compact
          - POST chatgpt.com/backend-api/codex/alpha/search
          - POST chatgpt.com/backend-api/codex/images/*
          - GET chatgpt.com/backend-api/codex/models
          # Its usage limits, the server of its workspace, and its own settings.
          - GET chatgpt.com/backend-api/wham/usage
          - GET chatgpt.com/backend-api/wham/rate-limit-reset-credits
          - GET chatgpt.com/backend-api/wham/accounts/check
          - GET chatgpt.com/backend-api/wham/config/bundle
          - GET chatgpt.com/backend-api/wham/settings/user
        env: []
        prefix: ""
        claims: >-
          {"https://api.openai.com/auth":
          {"chatgpt_account_id": "{account}", "chatgpt_plan_type": "{plan}"}}
        files:
          # In this mode Codex leaves the renewal of its tokens to another program.
          .codex/auth.json: >-
            {"auth_mode": "chatgptAuthTokens", "last_refresh": "2025-01-01T00:00:00Z",
            "tokens": {"id_token": "{jwt}", "access_token": "{token}", "refresh_token": "",
            "account_id": "{account}"}}
      - name: Codex's API key
        directory: *codex_home
        from: json:auth.json#OPENAI_API_KEY
        renew: codex login
agents:
  openai:
    credentials: [openai]
    allow: [api.openai.com/v1/**]
    deny:
      # Administration issues lasting keys, and the others short-lived ones.
      - api.openai.com/v1/organization/**
      - api.openai.com/v1/realtime/client_secrets
      - api.openai.com/v1/realtime/*/client_secrets
      - api.openai.com/v1/realtime/sessions
      - api.openai.com/v1/realtime/transcription_sessions
      - api.openai.com/v1/chatkit/sessions
      - auth.openai.com
      - chatgpt.com/api/auth/**
      # Codex does without its announcements, so nobody should be asked to allow them.
      - raw.githubusercontent.com/openai/codex/main/announcement_tip.toml
    files:
      # Codex's own sandbox cannot start inside Postern's, and without this it runs no command.
      .codex/config.toml: |
        sandbox_mode = "danger-full-access"
        check_for_update_on_startup = false
        [analytics]
        enabled = false
        [features]
        # These reach the apps and files that the user has connected to ChatGPT.
        apps = false
        plugins = false
