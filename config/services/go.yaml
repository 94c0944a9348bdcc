# Reading from the module proxies and the checksum database that your own go is set to use.
version: 1
agents:
  go:
    registry:
      command: go
      settings: [$GOENV, $XDG_CONFIG_HOME/go/env, ~/.config/go/env, $GOROOT, $GOPROXY]
      script: |
        set -ef
        export GOTOOLCHAIN=local
        proxies=$("$0" env GOPROXY) sums=$("$0" env GOSUMDB) private=$("$0" env GONOPROXY)
        unchecked=$("$0" env GONOSUMDB) default=$(GOENV=off GOPROXY= "$0" env GOPROXY)
        for proxy in $(echo "$proxies" | tr ',|' '  '); do
            case $proxy in
            direct | off) ;;
            *://*) echo "$proxy" ;;
            *) echo "https://$proxy" ;;
            esac
            # The default proxy redirects large modules to a bucket that is named after it.
            if [ "$proxy" = "${default%%,*}" ]; then
                echo "https://storage.googleapis.com/$(echo "${proxy#*://}" | tr . -)-prod"
            fi
        done
        case $sums in
        off) ;;
        *\ *) echo "${sums##* }" ;;
        *) echo "https://${sums%%+*}" ;;
        esac
        printf '{%s}=%s\n' proxies "$proxies" sums "$sums" private "$private" \
            unchecked "$unchecked" | sed 's,//[^/]*@,//,g'
        # Other flags name files and programs of the host, or can hold a secret, as -ldflags does.
        echo {flags}=$("$0" env GOFLAGS | tr ' ' '\n' |
            grep -Ex -e '--?(trimpath|race|modcacherw)' \
                -e '--?(mod|tags|buildvcs|count|p|timeout|vet)=[A-Za-z0-9_.,]*')
    variables:
      GOFLAGS: "{flags}"
      GOPROXY: "{proxies}"
      GOSUMDB: "{sums}"
      GONOPROXY: "{private}"
      GONOSUMDB: "{unchecked}"
    sandbox:
      keep: [go/pkg/mod/, go/pkg/sumdb/, .cache/go-build/]
