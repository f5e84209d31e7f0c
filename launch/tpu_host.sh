#!/usr/bin/env bash
# tpu.sh runs this on each host. It starts a command once, apart from the SSH session, and shows its output until it ends.
#
#   tpu_host.sh follow COMMAND
#
# gcloud repeats its command after a dropped connection, so a later call only joins the job that runs already.
# The exit status is 0 if the job succeeded, and 100 if it failed or the host restarted.
set -uo pipefail
job=hiertx-job

if [[ $1 == job ]]; then
  # Without the lock, which a daemon that the command starts would hold for ever.
  sh -ec "$2" 9>&- && touch "$job/succeeded"
  exit
fi

mkdir -p "$job"
{
  if flock --nonblock 9 && [[ ! -e $job/log ]]; then
    touch "$job/log"
    setsid bash "$0" job "$2" >>"$job/log" 2>&1 </dev/null &
  fi
} 9>>"$job/lock"

# The job holds the lock for as long as it lives.
flock "$job/lock" true &
ended=$!
tail --lines=20 --follow --sleep-interval=0.2 "--pid=$ended" "$job/log"
wait "$ended" || exit
[[ -e $job/succeeded ]] || exit 100
