# Reading from the registry that your own npm is set to use. Publishing is not allowed.
version: 1
agents:
  npm:
    registry:
      command: [npm, config, get, registry, --no-update-notifier, --logs-max=0]
    variables:
      npm_config_registry: "{registry}"
    files:
      # An audit is a POST, and so would be refused after each install.
      .npmrc: |
        audit=false
        update-notifier=false
    sandbox:
      keep: [.npm/_cacache/]
      import:
        - paths: .npmrc
          only: [save-exact, save-prefix, fund, engine-strict, ignore-scripts, legacy-peer-deps,
                 strict-peer-deps, package-lock, lockfile-version, install-strategy,
                 min-release-age, loglevel, "init-*"]
