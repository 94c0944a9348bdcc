# Reading from the sparse registry that your own cargo takes crates from. Publishing is not allowed.
version: 1
agents:
  cargo:
    registry:
      command: cargo
      settings: [$CARGO_HOME/config.toml, $CARGO_HOME/config, ~/.cargo/config.toml, ~/.cargo/config,
                 $RUSTUP_HOME, ~/.rustup]
      cache: [$CARGO_HOME/registry/index, ~/.cargo/registry/index]
      script: |
        fail() { echo "{error}=$*"; exit; }
        config() { RUSTC_BOOTSTRAP=1 "$0" -Zunstable-options config get "$@"; }
        setting() { config --format json-value "$1" | tr -d '"'; }
        # After its first plain words, a message may quote the settings, and so a token.
        said=$(config 2>&1 >/dev/null) ||
            fail it cannot show its settings: $(printf '%s\n' "$said" |
                sed -En '1s#^error: ([A-Za-z0-9 ./_-]{1,200}).*#\1#p') - run cargo to see more
        name=crates-io
        for _ in 1 2 3 4; do
            next=$(setting "source.$name.replace-with")
            [ -n "$next" ] || break
            name=$next
        done
        if [ "$name" = crates-io ]; then
            # Cargo tells its default index only in its log, as the name of that index's cache. The
            # home is empty, since cargo would build a crate of this name from a cache.
            empty=$(mktemp -d) || exit
            host=$(CARGO_HOME=$empty CARGO_LOG=cargo::sources=debug "$0" install --offline \
                       postern-none 2>&1 |
                   sed -n 's,.*/registry/index/\([a-z0-9.-]*\)-[0-9a-f]\{16\}/.*,\1,p' | head -n 1)
            rm -rf "$empty"
            [ -n "$host" ] ||
                fail it does not name its default index. Upgrade cargo, or set a sparse mirror
            printf '%s\n' "https://$host/" "https://static.${host#index.}/" '{if_mirror}=#'
        else
            index=$(setting "source.$name.registry")
            [ -n "$index" ] || index=$(setting "registries.$name.index")
            [ "${index#sparse+}" != "$index" ] ||
                fail its mirror has no sparse index. Name one that starts with sparse+
            printf '%s\n' "${index#sparse+}" '{if_mirror}='
            # An index names the host of its files, which is known here once cargo has used it.
            host=${index#*://} && host=${host%%/*} && host=${host##*@} && host=${host%:*}
            [ -z "$POSTERN_CACHE" ] ||
                sed -sn 's,.*"dl" *: *"\(https*://[^/"]*\).*,\1,p' \
                    "$POSTERN_CACHE/$host"-????????????????/config.json | sort -u
        fi
      reach: host
    files:
      .cargo/config.toml: |
        {if_mirror}[source.crates-io]
        {if_mirror}replace-with = "mirror"
        {if_mirror}[source.mirror]
        {if_mirror}registry = "sparse+{registry}"
    sandbox:
      keep: [.cargo/registry/, .cargo/git/]
      import:
        # Not registries, source, http or env: they hold tokens. Nor build: it names host programs.
        - paths: .cargo/config.toml
          variable: CARGO_HOME
          only: [alias, term, profile, cargo-new, resolver, future-incompat-report, build.jobs,
                 build.incremental, net.retry]
