# Reading from Maven Central, or the mirror of it that your own Maven is set to use. No deploying.
version: 1
agents:
  maven:
    registry:
      command: mvn
      settings: [~/.m2/settings.xml, ~/.m2/extensions.xml, ~/.m2/maven.properties,
                 ~/.m2/maven-user.properties, ~/.m2/maven-system.properties, ~/.mavenrc,
                 $JAVA_HOME, $MAVEN_HOME, $MAVEN_OPTS, $MAVEN_ARGS]
      # Maven's log lists the repositories of an empty project, with the user's mirrors applied. The
      # made-up one shows whether a mirror stands for all. .mvn ends the search for settings above.
      script: |
        set -e
        project=$(mktemp -d)
        trap 'rm -rf "$project"' EXIT
        cd "$project" && mkdir .mvn
        echo '<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId>
              <artifactId>a</artifactId><version>1</version><packaging>pom</packaging>
              <repositories><repository><id>postern</id><url>https://postern.invalid</url>
              </repository></repositories></project>' >pom.xml
        fail() { echo "{error}=$*"; exit 0; }
        # Java takes the home directory from the list of users, which may name none that exists.
        [ -d "$(getent passwd "$(id -u)" | cut -d: -f6)" ] ||
            export JAVA_TOOL_OPTIONS="'-Duser.home=$HOME' $JAVA_TOOL_OPTIONS"
        # After its first plain words, a message may quote settings.xml, and so a password.
        log=$(MAVEN_OPTS="$MAVEN_OPTS -XX:TieredStopAtLevel=1" "$0" -B -o -X validate \
                  -Dmaven.repo.local="$project/repository" 2>&1) ||
            fail it fails on an empty project: $(printf '%s\n' "$log" | sed -En \
                's#^(.(ERROR|FATAL). |Error: |The )([A-Za-z0-9 ./_-]{1,200}).*#\3#p' |
                head -n 2) - run mvn yourself to see more
        # Java has its own idea of the home directory, so Postern checks these files too.
        echo "$log" | sed -n "s,.*] Reading [a-z]* settings from '*\(/[^']*\).*,\1,p"
        url=$(echo "$log" | sed -n -e 's/.*Using mirror .* (\([^ ]*\)) for central (.*/\1/p' \
            -e 's/.*] Repositories (dep.*[[ ]central (\([^ ,]*\),.*/\1/p' | sed -n 1p)
        [ -n "$url" ] || fail its log names no central repository. Set a mirror in settings.xml
        echo "$url"
        case $log in
        *' for postern (https://postern.invalid)'*) echo '{mirror_of}=*' ;;
        *) echo '{mirror_of}=central' ;;
        esac
    files:
      .m2/settings.xml: |
        <settings>
          <mirrors>
            <mirror><id>central</id><mirrorOf>{mirror_of}</mirrorOf><url>{registry}</url></mirror>
          </mirrors>
        </settings>
    sandbox:
      keep: [.m2/repository/, .m2/wrapper/]
