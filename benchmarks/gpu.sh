#!/usr/bin/env bash
# The GPU tests and benchmarks of every recipe, on one card. It installs and downloads nothing:
# $PYTHON needs Trainloom's dependencies, the `robot` extra, pytest, pytest-xdist and hypothesis.
# Each part runs even if an earlier one has failed. `gpu.sh cpu` rehearses all but the last.
set -u
cd "$(dirname "$0")/.." || exit
device=${1:-cuda} python=${PYTHON:-python3} status=0
export PYTHONPATH=$PWD/src${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1

part() {
  echo "== $SECONDS s: $*"
  "$python" "$@" || status=1
}

"$python" -c "import torch; torch.zeros(1, device='$device')" || exit
part -m pytest -q --numprocesses auto --maxprocesses 6 -k "$device" \
  tests/ops tests/engine/test_optim.py tests/engine/test_probe.py tests/test_devices.py
part -m benchmarks.speed.step_speed
if [ "$device" = cuda ]; then
  part -m benchmarks.speed.policy_memory train
fi
echo "== $SECONDS s: finished with status $status"
exit $status
