# Anthropic's API with an API key or a Claude subscription, for the SDKs and for Claude Code.
version: 1
credentials:
  anthropic:
    from: env:ANTHROPIC_API_KEY
    hosts: [api.anthropic.com]
    env: ANTHROPIC_API_KEY
    prefix: sk-ant-
    files:
      # Or Claude Code asks at each run whether to use the key.
      .claude.json: '{"customApiKeyResponses": {"approved": ["{token_end}"]}}'
    logins:
      - name: your Claude token
        from: env:CLAUDE_CODE_OAUTH_TOKEN
        renew: claude setup-token
        # Under /v1 a subscription also opens the user's cloud sessions and connected apps.
        hosts: &subscription
          - api.anthropic.com/v1/messages
          - POST api.anthropic.com/v1/messages/count_tokens
          - GET api.anthropic.com/v1/models/**
          - GET api.anthropic.com/api/claude_code/settings
          - GET api.anthropic.com/api/claude_code/policy_limits
          - GET api.anthropic.com/api/web/domain_info
          - GET,HEAD api.anthropic.com/api/hello
        env: CLAUDE_CODE_OAUTH_TOKEN
        prefix: sk-ant-oat01-
        files: {}
      - name: your Claude login
        directory: [$CLAUDE_CONFIG_DIR, ~/.claude]
        from: json:.credentials.json#claudeAiOauth.accessToken
        expires: claudeAiOauth.expiresAt
        renew: claude
        hosts: *subscription
        fields: {plan: claudeAiOauth.subscriptionType, tier: claudeAiOauth.rateLimitTier}
        # Claude Code never tries to refresh a token from this variable.
        env: CLAUDE_CODE_OAUTH_TOKEN
        prefix: sk-ant-oat01-
        files: {}
        variables: # they decide its default model
          CLAUDE_CODE_SUBSCRIPTION_TYPE: "{plan}"
          CLAUDE_CODE_RATE_LIMIT_TIER: "{tier}"
agents:
  anthropic:
    credentials: [anthropic]
    allow:
      - api.anthropic.com/v1/**
      # Claude Code fetches its organisation's settings and limits, asks whether a page may be
      # fetched, and at its first start checks that it has a network.
      - GET api.anthropic.com/api/claude_code/settings
      - GET api.anthropic.com/api/claude_code/policy_limits
      - GET api.anthropic.com/api/web/domain_info
      - GET,HEAD api.anthropic.com/api/hello
      - GET platform.claude.com/v1/oauth/hello
    deny:
      # These issue keys and tokens, or let people into the organisation.
      - api.anthropic.com/v1/organizations/**
      - api.anthropic.com/v1/oauth/**
      - api.anthropic.com/api/oauth/**
      - platform.claude.com/v1/oauth/token/**
      - console.anthropic.com/v1/oauth/**
    variables:
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" # no telemetry, error reports or updates
      CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
    files:
      # Its setup would ask for a login.
      .claude.json: '{"hasCompletedOnboarding": true}'
    sandbox:
      keep:
        - .claude.json
        - .claude/settings.json
        - .claude/history.jsonl
        - .claude/CLAUDE.md
        - .claude/keybindings.json
        - .claude/skills/
        - .claude/agents/
        - .claude/commands/
        - .claude/rules/
        - .claude/output-styles/
        - .claude/projects/
        - .claude/file-history/
        - .claude/plans/
        - .claude/tasks/
        - .claude/todos/
        - .claude/paste-cache/
        - .claude/agent-memory/
      import:
        - {paths: [.claude/CLAUDE.md, .claude/keybindings.json], variable: CLAUDE_CONFIG_DIR}
        - paths: [.claude/skills, .claude/agents, .claude/commands, .claude/rules,
                  .claude/output-styles]
          variable: CLAUDE_CONFIG_DIR
          only: ["*.md", "*.txt", "*.py", "*.sh", "*.js", "*.mjs", "*.cjs", "*.ts", "*.rb", "*.go",
                 "*.sql", "*.html", "*.css", "*.xsd", "*.svg", "*.png", "*.jpg", "*.pdf", "*.ttf",
                 package.json, "*.schema.json"]
        # Not env, apiKeyHelper, hooks, statusLine or MCP servers: they hold keys, or run programs
        # of the host.
        - paths: .claude/settings.json
          variable: CLAUDE_CONFIG_DIR
          only: [model, effortLevel, alwaysThinkingEnabled, theme, editorMode, language,
                 outputStyle, verbose, permissions, attribution, includeCoAuthoredBy,
                 includeGitInstructions, cleanupPeriodDays, respectGitignore, spinnerTipsEnabled,
                 autoMemoryEnabled, skipDangerousModePermissionPrompt]
          warn: [hooks, statusLine, enabledPlugins, env]
        - paths: .claude.json
          variable: CLAUDE_CONFIG_DIR
          only: [hasCompletedOnboarding, lastOnboardingVersion, theme, editorMode, verbose,
                 autoCompactEnabled, preferredNotifChannel]
          warn: [mcpServers]
