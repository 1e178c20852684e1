#!/usr/bin/env bash
# A Slurm job that saves its run before the time limit, and puts itself back in the queue.
#
#     sbatch --nodes 2 --gpus-per-node 4 --cpus-per-task 32 --time 4:00:00 \
#       scripts/slurm.sh train my-recipe.yaml --out /shared/run
#
# PROCESSES  how many ranks on each node (default: one for each GPU)
# RESTARTS   how often to start again after a process has died (default: 3)
# PORT       a free port on the first node (default: one that follows from the job's id)
#
#SBATCH --job-name=pixeldoubt
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
# Some versions of srun do not inherit this. Without it, torchrun gets all the job's CPUs on its node.
if [[ ${SLURM_CPUS_PER_TASK:-} ]]; then
  export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
fi

# srun answers TERM by killing its tasks, so it leaves the process group that Slurm sends TERM to.
setsid srun torchrun --nnodes "${#hosts[@]}" \
  --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" \
  --rdzv-endpoint "${hosts[0]}:${PORT:-$((20000 + SLURM_JOB_ID % 10000))}" \
  --nproc-per-node "${PROCESSES:-gpu}" --max-restarts "${RESTARTS:-3}" \
  --signals-to-handle SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 \
  -m pixeldoubt "$@" &
step=$!

out_of_time=false
trap 'out_of_time=true; kill -USR1 "$step" || true' USR1
# On pre-emption or scancel, Slurm signals the ranks and decides on requeueing. Let them save.
trap : TERM

while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done  # a trap cuts a wait short
status=0
wait "$step" || status=$?

if $out_of_time && ((status != 0)); then
  job=$SLURM_JOB_ID
  if [[ ${SLURM_ARRAY_JOB_ID:-} ]]; then  # one task has the array's id, which alone means them all
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  fi
  scontrol requeue "$job"
fi
exit "$status"
