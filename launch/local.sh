#!/usr/bin/env bash
# Trains with several processes on this machine, joined over loopback.
#
#   launch/local.sh [--processes=2] [--port=12355] [--gpus] [--dry-run] -- TRAIN_FLAGS...
#
# --gpus gives process i the GPU i. Ctrl-C or SIGTERM makes the run save and stop.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

processes=2 port=12355 gpus=false
while (($#)); do
  case $1 in
    --processes=*) processes=${1#*=} ;;
    --port=*) port=${1#*=} ;;
    --gpus) gpus=true ;;
    --dry-run) dry_run=true ;;
    --help) usage && exit ;;
    --) shift && break ;;
    *) fail "unknown flag $1" ;;
  esac
  shift
done
require_count --processes "$processes"
require_count --port "$port"
(($#)) || fail "the flags for hiertx train go after --"

pids=()
trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' INT TERM
for ((id = 0; id < processes; id++)); do
  command=(hiertx train "--coordinator=127.0.0.1:$port" "--num_processes=$processes" "--process_id=$id" "$@")
  if $gpus; then command=(env "JAX_LOCAL_DEVICE_IDS=$id" "JAX_PLATFORMS=cuda,cpu" "${command[@]}"); fi
  if $dry_run; then
    quoted "${command[@]}"
  else
    "${command[@]}" &
    pids+=($!)
  fi
done
if $dry_run; then exit; fi

status=0
for pid in "${pids[@]}"; do
  # A signal ends `wait` early, while the process is still saving.
  while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done
  wait "$pid" || status=$?
done
exit "$status"
