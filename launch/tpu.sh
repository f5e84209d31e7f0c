#!/usr/bin/env bash
# Trains on a TPU pod: queues a request, installs hiertx on every host, trains, and deletes the pod.
#
#   launch/tpu.sh --name=NAME --zone=ZONE --accelerator-type=v5litepod-64 --runtime-version=v2-alpha-tpuv5-lite \
#     --wheel=dist/hiertx-0.1.0-py3-none-any.whl [--copy=FILE...] [--project=ID] [--spot] [--restarts=20] \
#     [--dry-run] -- TRAIN_FLAGS...
#
# The workdir and corpus must be in a bucket. --copy puts a file, such as your config, in each host's home folder.
# After a preemption it queues a new request, and training resumes. Keep this script running until it ends.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

name='' zone='' accelerator='' runtime='' wheel='' restarts=20 spot=false project=''
files=()
while (($#)); do
  case $1 in
    --name=*) name=${1#*=} ;;
    --zone=*) zone=${1#*=} ;;
    --accelerator-type=*) accelerator=${1#*=} ;;
    --runtime-version=*) runtime=${1#*=} ;;
    --wheel=*) wheel=${1#*=} && files+=("$wheel") ;;
    --copy=*) files+=("${1#*=}") ;;
    --project=*) project=${1#*=} ;;
    --spot) spot=true ;;
    --restarts=*) restarts=${1#*=} ;;
    --dry-run) dry_run=true ;;
    --help) usage && exit ;;
    --) shift && break ;;
    *) fail "unknown flag $1" ;;
  esac
  shift
done
[[ $name && $zone && $accelerator && $runtime && $wheel ]] ||
  fail "--name, --zone, --accelerator-type, --runtime-version and --wheel are all needed"
[[ $name =~ ^[a-z][a-z0-9-]*$ ]] || fail "--name takes lower-case letters, digits and hyphens"
require_count --restarts "$restarts"
(($#)) || fail "the flags for hiertx train go after --"
for file in "${files[@]}"; do
  $dry_run || [[ -f $file ]] || fail "$file does not exist"
done

where=("--zone=$zone" ${project:+"--project=$project"})
request=("--node-id=$name" "--accelerator-type=$accelerator" "--runtime-version=$runtime")
if $spot; then request+=(--spot); fi
# The hosts' own Python may be too old, so uv supplies one.
install="python3 -m pip install --quiet --user uv && python3 -m uv venv --quiet --python 3.12 hiertx-env && $(
  quoted python3 -m uv pip install --quiet --python hiertx-env "./${wheel##*/}[tpu,gcs]"
)"
train=$(quoted hiertx-env/bin/hiertx train --distributed "$@")

state() {
  gcloud compute tpus queued-resources describe "$name" "${where[@]}" '--format=value(state.state)'
}

delete() {
  run gcloud compute tpus queued-resources delete "$name" "${where[@]}" --force --quiet
}

on_every_host() {
  run gcloud compute tpus tpu-vm ssh "$name" "${where[@]}" --worker=all "--command=$1"
}

await_pod() {
  until $dry_run; do
    case $(state) in
      ACTIVE) return 0 ;;
      FAILED | SUSPENDING | SUSPENDED) return 1 ;;
    esac
    sleep 30
  done
}

for ((attempt = 0; attempt <= restarts; attempt++)); do
  run gcloud compute tpus queued-resources create "$name" "${where[@]}" "${request[@]}"
  # Only a request that this script made is ever deleted.
  trap delete EXIT
  status=0
  await_pod && run gcloud compute tpus tpu-vm scp "${files[@]}" "$name:" "${where[@]}" --worker=all &&
    on_every_host "$install" && on_every_host "$train" || status=$?
  if ((status == 0)); then exit 0; fi
  # The request's state can lag behind a preemption.
  sleep 120
  [[ $(state) == SUSPEND* ]] || exit "$status"
  echo "The pod was preempted." >&2
  trap - EXIT
  delete
done
echo "error: the pod was preempted more than $restarts times. Run this again to resume." >&2
exit 1
