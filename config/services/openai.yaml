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
    allow:
      - api.openai.com/v1/**
      # Codex fetches this at each start, and no setting turns that off.
      - GET raw.githubusercontent.com/openai/codex/main/announcement_tip.toml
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
    files:
      # Codex's own sandbox cannot start inside Postern's, and without this it runs no command.
      .codex/config.toml: |
        sandbox_mode = "danger-full-access"
        check_for_update_on_startup = false
        sqlite_home = "~/.codex/sqlite"
        [analytics]
        enabled = false
        [features]
        # These reach the apps and files that the user has connected to ChatGPT.
        apps = false
        plugins = false
        # The daemon would copy 300 MB into memory at each start.
        daemon_auto_start = false
        # This asks chatgpt.com, where an API key is not sent.
        api_key_model_discovery = false
    sandbox:
      keep:
        - .codex/config.toml
        - .codex/history.jsonl
        - .codex/session_index.jsonl
        - .codex/sessions/
        - .codex/archived_sessions/
        - .codex/sqlite/
        - .codex/thread-writer-locks/
        - .codex/memories/
        - .codex/rules/default.rules
        - .codex/AGENTS.md
        - .codex/AGENTS.override.md
        - .codex/prompts/
        - .codex/skills/
        - .agents/skills/
      import:
        - {paths: [.codex/AGENTS.md, .codex/AGENTS.override.md], variable: CODEX_HOME}
        - paths: [.codex/skills, .codex/prompts, .codex/rules]
          variable: CODEX_HOME
          only: &skill_files ["*.md", "*.rules", "*.txt", "*.py", "*.sh", "*.js", "*.mjs", "*.cjs",
            "*.ts", "*.rb", "*.go", "*.sql", "*.html", "*.css", "*.xsd", "*.svg", "*.png", "*.jpg",
            "*.pdf", "*.ttf", package.json, "*.schema.json", openai.yaml]
        - {paths: .agents/skills, only: *skill_files}
        # Not model_providers, mcp_servers, shell_environment_policy or notify: they hold keys, or
        # run programs of the host.
        - paths: .codex/config.toml
          variable: CODEX_HOME
          only: [model, review_model, "model_reasoning_*", model_verbosity,
                 plan_mode_reasoning_effort, service_tier, personality, approval_policy,
                 developer_instructions, "project_doc_*", web_search, file_opener,
                 hide_agent_reasoning, show_raw_agent_reasoning, tui, notice, history,
                 "projects.*.trust_level", "profiles.*.model", "profiles.*.model_reasoning_*",
                 "profiles.*.approval_policy"]
          warn: [hooks, notify, mcp_servers, model_provider]
