#!/usr/bin/env bash
# Each host starts this when it boots, in case tpu.sh is killed or cut off. After half an hour with no job, it deletes the pod.
#
#   tpu_watchdog.sh NAME --zone=ZONE [--project=ID]

watch() {
  local idle_minutes=0
  while sleep 60; do
    if pgrep --full 'tpu_host[.]sh job' >/dev/null; then idle_minutes=0; else ((++idle_minutes)); fi
    if ((idle_minutes >= 30)) && gcloud compute tpus queued-resources delete "$@" --force --quiet --async; then return; fi
  done
}

# In the background, since the host's start waits for this script.
watch "$@" >/dev/null 2>&1 &
