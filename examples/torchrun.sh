#!/usr/bin/env bash
# Run this on every machine, with that machine's number:
#
#     HEAD=node0 NODES=2 NODE=0 GPUS=8 examples/torchrun.sh asr /shared/corpus --out /shared/run
#
# --out must be on a filesystem that all machines share. After a crash torchrun starts the ranks
# again, and they go on from the last checkpoint.
set -euo pipefail

exec torchrun \
    --nnodes "${NODES:?}" --node-rank "${NODE:?}" --nproc-per-node "${GPUS:?}" \
    --master-addr "${HEAD:?}" --master-port "${PORT:-29500}" --max-restarts 3 \
    -m trainloom train "$@"
