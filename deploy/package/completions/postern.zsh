#compdef postern
# Completion of postern for zsh. The program itself says what may follow.

local program=${(Q)words[1]}
local -a answer=("${(@f)$(${program/#\~\//$HOME/} --complete "${(@Q)words[2,CURRENT-1]}" \
    "$PREFIX" 2>/dev/null)}")

[[ $answer[1] == command* ]] || compset -P 1 '--*='
case $answer[1] in
    words)
        local -a choices=("${(@)answer[2,-1]/$'\t'/:}")
        _describe postern choices
        ;;
    files) _files ;;
    directories) _files -/ ;;
    command*)
        compset -n $((${answer[1]#* } + 2))
        _normal
        ;;
    *) return 1 ;;
esac
