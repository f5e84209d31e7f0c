# shellcheck shell=bash
# Shared by the launch scripts.

dry_run=false

# Prints the calling script's opening comment.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

fail() {
  echo "error: $1. See $0 --help." >&2
  exit 2
}

require_count() {
  [[ $2 =~ ^[1-9][0-9]*$ ]] || fail "$1 must be a whole number, 1 or more"
}

# The arguments as one line that any POSIX shell reads back unchanged.
quoted() {
  local word words=() escaped_quote="'\\''"
  for word in "$@"; do
    if [[ $word =~ ^[A-Za-z0-9_./:=,@%+-]+$ ]]; then
      words+=("$word")
    else
      words+=("'${word//\'/"$escaped_quote"}'")
    fi
  done
  printf '%s\n' "${words[*]}"
}

run() {
  if $dry_run; then quoted "$@"; else "$@"; fi
}
