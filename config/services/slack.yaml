# Slack's Web API with a bot or user token, sent in the Authorization header.
version: 1
credentials:
  slack:
    from: [env:SLACK_BOT_TOKEN, env:SLACK_TOKEN]
    hosts: [slack.com/api/**, www.slack.com/api/**, files.slack.com]
    env: SLACK_BOT_TOKEN
    prefix: xoxb-
    places: ["header:Authorization", "query:token"]
agents:
  slack:
    credentials: [slack]
    allow:
      - slack.com/api/*
      - www.slack.com/api/*
      - files.slack.com # uploads and downloads
    deny:
      # These issue tokens or apps' secrets, or administer the workspace.
      - slack.com/api/oauth.*
      - slack.com/api/openid.*
      - slack.com/api/tooling.*
      - slack.com/api/apps.*
      - slack.com/api/admin.*
      - www.slack.com/api/oauth.*
      - www.slack.com/api/openid.*
      - www.slack.com/api/tooling.*
      - www.slack.com/api/apps.*
      - www.slack.com/api/admin.*
      # This would revoke the user's own token. Slack takes it by GET too.
      - slack.com/api/auth.revoke*
      - www.slack.com/api/auth.revoke*
