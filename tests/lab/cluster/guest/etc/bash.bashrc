# shellcheck shell=bash
# bash reads this for commands that come over ssh too, and dropbear's own PATH lacks /usr/local/bin.
export PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
