#!/usr/bin/env bash
# Runs a pixeldoubt command on this machine's GPUs, and starts it again if a process dies.
#
#     scripts/one_node.sh train my-recipe.yaml --out runs/mine
#
# PROCESSES  how many ranks (default: one for each GPU)
# RESTARTS   how often to start again (default: 3)
set -euo pipefail

exec torchrun --standalone \
  --nproc-per-node "${PROCESSES:-gpu}" --max-restarts "${RESTARTS:-3}" \
  --signals-to-handle SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 \
  -m pixeldoubt "$@"
