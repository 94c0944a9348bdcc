# Completion of postern for fish. The program itself says what may follow.

function __postern_complete
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    set -l program (string replace -r '^~/' "$HOME/" -- $words[1])
    set -e words[1]
    command -q $program; or return
    set -l answer ($program --complete $words "$last" 2>/dev/null)

    set -l flag (string match -r -- '^--[^=]*=' "$last")
    set -l value (string replace -r -- '^--[^=]*=' '' "$last")
    set -l choices
    switch "$answer[1]"
        case words
            set choices $answer[2..]
        case files
            set choices (__fish_complete_path "$value")
        case directories
            set choices (__fish_complete_directories "$value")
        case 'command *'
            set -l start (math (string split ' ' $answer[1])[2] + 1)
            set -l other (string escape -- $words[$start..])
            complete --do-complete (string join ' ' -- $other "$last")
    end
    string join \n -- "$flag"$choices
end

complete --command postern --no-files --arguments '(__postern_complete)'
