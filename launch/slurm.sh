#!/usr/bin/env bash
# Submits a Slurm job with one process per GPU.
#
#   launch/slurm.sh [--nodes=1] [--gpus-per-node=8] [--cpus-per-task=8] [--mem-per-gpu=32G] [--dry-run] \
#     [--SBATCH_FLAG=VALUE...] -- TRAIN_FLAGS...
#
# Other flags, such as --partition=gpu or --time=24:00:00, go to sbatch. The job gets SIGTERM five minutes before its
# time limit, and saves; submit it again to resume. A preempted job is requeued and resumes by itself.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

nodes=1 gpus=8 cpus=8 memory=--mem-per-gpu=32G
options=(--job-name=hiertx --requeue --open-mode=append --signal=TERM@300)
while (($#)); do
  case $1 in
    --nodes=*) nodes=${1#*=} ;;
    --gpus-per-node=*) gpus=${1#*=} ;;
    --cpus-per-task=* | --cpus-per-gpu=*) cpus=${1#*=} ;;
    # Slurm takes only one of these.
    --mem=* | --mem-per-cpu=* | --mem-per-gpu=*) memory=$1 ;;
    --dry-run) dry_run=true ;;
    --help) usage && exit ;;
    --) shift && break ;;
    --nodes | --gpus-per-node | --cpus-per-task) fail "write $1=VALUE" ;;
    --*) options+=("$1") ;;
    *) fail "unexpected argument $1" ;;
  esac
  shift
done
require_count --nodes "$nodes"
require_count --gpus-per-node "${gpus##*:}"
require_count --cpus-per-task "$cpus"
(($#)) || fail "the flags for hiertx train go after --"

# Under Slurm, JAX gives each task the GPU with the task's local number. Some releases of srun, from 22.05 on, do not
# inherit --cpus-per-task. With JAX_PLATFORMS, a task that finds no GPU fails.
task=(env "JAX_PLATFORMS=cuda,cpu" hiertx train --distributed "$@")
run sbatch "${options[@]}" "--nodes=$nodes" "--gpus-per-node=$gpus" "--ntasks-per-node=${gpus##*:}" \
  "--cpus-per-task=$cpus" "$memory" "--wrap=$(quoted srun --kill-on-bad-exit=1 "--cpus-per-task=$cpus" "${task[@]}")"
