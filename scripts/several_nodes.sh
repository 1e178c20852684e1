#!/usr/bin/env bash
# Runs a pixeldoubt command on several machines. Give the same line on each of them.
#
#     NODES=2 MEET_AT=first-node:29400 scripts/several_nodes.sh train my-recipe.yaml --out /shared/run
#
# NODES      how many machines, or MIN:MAX for a job that goes on when one leaves or joins
# MEET_AT    one of them, and a free port there
# PROCESSES  how many ranks on this machine (default: one for each GPU)
# RESTARTS   how often to start again after a process has died (default: 3)
set -euo pipefail

exec torchrun --nnodes "${NODES:?Set it to the number of machines.}" \
  --rdzv-backend c10d --rdzv-id pixeldoubt \
  --rdzv-endpoint "${MEET_AT:?Set it to HOST:PORT on one of the machines.}" \
  --nproc-per-node "${PROCESSES:-gpu}" --max-restarts "${RESTARTS:-3}" \
  --signals-to-handle SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 \
  -m pixeldoubt "$@"
