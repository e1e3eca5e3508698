# Types a line and a tab into an interactive zsh, and prints what the line has become.
# usage: zsh complete.zsh FOLDER_OF_COMPLETIONS LINE
zmodload zsh/zpty
zpty shell zsh -fi
zpty -w shell "fpath+=${(q)1}; autoload compinit; compinit -uD; bindkey -e"
# The sum tells the output from the terminal's echo.
zpty -w shell "$2"$'\t\C-aecho mark$((1+1)) '
zpty -r shell seen $'*mark2*\n'
zpty -d shell
print -r -- ${${seen##*mark2 }%%$'\r'*}
