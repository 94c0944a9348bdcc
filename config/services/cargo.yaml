# Reading from the sparse registry that your own cargo takes crates from. Publishing is not allowed.
version: 1
agents:
  cargo:
    registry:
      command: cargo
      script: |
        setting() {
            RUSTC_BOOTSTRAP=1 "$0" -Zunstable-options config get --format json-value "$1" | tr -d '"'
        }
        # Cargo tells its default index only in its log, as the name of that index's cache.
        cache=$(CARGO_LOG=cargo::sources=debug "$0" install --offline postern-none 2>&1 |
                sed -n 's,.*"\(/.*/registry/index/[^/]*\)/\.cache/.*,\1,p' | head -n 1)
        name=crates-io
        for _ in 1 2 3 4; do
            next=$(setting "source.$name.replace-with")
            [ -n "$next" ] || break
            name=$next
        done
        if [ "$name" = crates-io ]; then
            host=${cache##*/} && host=${host%-*}
            [ -n "$cache" ] || exit 0
            printf '%s\n' "https://$host/" "https://static.${host#index.}/" '{if_mirror}=#'
        else
            index=$(setting "source.$name.registry")
            [ -n "$index" ] || index=$(setting "registries.$name.index")
            case $index in sparse+*) ;; *) exit 0 ;; esac
            printf '%s\n' "${index#sparse+}" '{if_mirror}='
            # An index names the host of its files, which is known here once cargo has used it.
            sed -n 's,.*"dl" *: *"\(https*://[^/"]*\).*,\1,p' "$cache/config.json" || true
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
