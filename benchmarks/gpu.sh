#!/usr/bin/env bash
# The GPU tests, and every recipe beside a peer, on one card. It ends with a table for the docs.
#
#     gpu.sh [cuda|cpu] [tests] [memory] [RECIPE]...
#
# Without parts it runs them all, and each runs even if an earlier one has failed. It downloads
# nothing: $PYTHON needs Trainloom's dependencies, the `robot` extra, accelerate, pytest,
# pytest-xdist and hypothesis. Wheels that `make gpu-wheels` has gathered are used too.
set -u
cd "$(dirname "$0")/.." || exit
device=${1:-cuda} python=${PYTHON:-python3} status=0
parts=${*:2}
parts=${parts:-tests memory asr whisper flow-tts rwkv-tts speaker bert classify tag embed pi0}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PYTHONPATH=$PWD/src:$scratch/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export HF_HUB_OFFLINE=1
[ "$device" = cuda ] || export CUDA_VISIBLE_DEVICES=

part() {
  echo "== $SECONDS s: $*" >&2
  "$python" "$@" || status=1
}

if [ "$device" = cuda ] && [ -d .wheels ]; then
  part -m pip install -q --no-index --no-deps --no-compile --target "$scratch/site" .wheels/*.whl
fi
"$python" -c "import torch; torch.zeros(1, device='$device')" || exit
for name in $parts; do
  case $name in
    tests) part -m pytest -q --numprocesses auto --maxprocesses 6 -k "$device" \
      tests/ops tests/engine/test_optim.py tests/engine/test_probe.py tests/test_devices.py ;;
    memory) [ "$device" != cuda ] || part -m benchmarks.speed.policy_memory train ;;
    *) part -m benchmarks.speed.bench --offline --only peers --recipes "$name" >>"$scratch/table" ;;
  esac
done
echo "== $SECONDS s: finished with status $status"
[ ! -f "$scratch/table" ] || awk '!seen[$0]++' "$scratch/table"
exit $status
