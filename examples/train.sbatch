#!/bin/bash
# Trains on every node of a Slurm allocation, and resumes when the job is requeued. See docs/slurm.md.
#   sbatch --nodes 4 --gpus-per-node 8 --cpus-per-task 64 examples/train.sbatch job.yaml
#SBATCH --job-name=cluemap
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
# A warning five minutes before the time limit leaves time for a checkpoint.
#SBATCH --signal=B:USR1@300
set -u

# Only this job's processes know the token, and two jobs on one node get different ports.
CLUEMAP_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
export CLUEMAP_TOKEN
port=$((20000 + SLURM_JOB_ID % 10000))
processes=${SLURM_GPUS_ON_NODE:-1}

cluemap coordinator "$@" --trainers $((SLURM_JOB_NUM_NODES * processes)) --listen "0.0.0.0:$port" &
coordinator=$!
srun --cpus-per-task "${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit=0 --wait=0 \
  cluemap trainer --coordinator "$(hostname):$port" --processes "$processes" --wait 1800 &
trainers=$!

is_running() { kill -0 "$1" 2>/dev/null; }
# The coordinator then has a checkpoint taken, and ends.
stop_run() { kill -HUP "$coordinator" 2>/dev/null; }

requeue=no
trap 'requeue=yes; stop_run' USR1
# Slurm is cancelling or requeuing the job itself. It would kill what is left if this script ended first.
trap 'stop_run; wait "$coordinator"; exit' TERM

while is_running "$coordinator" && is_running "$trainers"; do sleep 1; done
status=0
if ! is_running "$trainers"; then
  wait "$trainers"
  status=$?
  [ "$status" = 0 ] || stop_run
fi
while is_running "$coordinator"; do sleep 1; done
wait "$coordinator" || exit

# A preemption with a grace time sends SIGTERM to the trainers alone, and they exit 143 after a checkpoint.
if [ "$requeue" = yes ] || [ "$status" = 143 ]; then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
