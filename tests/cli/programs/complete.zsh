# zsh complete.zsh KEYS: types them into a zsh that has the completions in ./share, and prints the line.
zmodload zsh/zpty
cat >.zshrc <<'RC'
fpath=($PWD/share/zsh/site-functions $fpath)
autoload -U compinit && compinit -u -D
keep-line() { print -r -- $BUFFER >line; print line-$((1 + 1))-kept }
zle -N keep-line
bindkey '^X' keep-line
PS1=ready-$((1 + 1))
RC
zpty shell "ZDOTDIR=${(q)PWD} TERM=vt100 zsh -d -i"
zpty -r shell seen '*ready-2*'
zpty -w -n shell $1$'\C-X'
zpty -r shell seen '*line-2-kept*'
zpty -d shell
cat line
