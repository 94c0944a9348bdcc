# Reading from the registry that your own npm is set to use. Publishing is not allowed.
version: 1
agents:
  npm:
    registry:
      command: [npm, config, get, registry, userconfig, globalconfig, --no-update-notifier,
                --logs-max=0]
      settings: [$NPM_CONFIG_USERCONFIG, $npm_config_userconfig, ~/.npmrc,
                 $NPM_CONFIG_GLOBALCONFIG, $npm_config_globalconfig, ~/.node_modules,
                 ~/.node_libraries]
      # One file of settings can name another, so Postern checks those that npm has read, too.
      script: |
        answer=$("$0" "$@") && printf '%s\n' "$answer" | sed 's/^[a-z]*=//'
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
