"""The real command line, with the toy recipe registered and one fault planted.

    FAULT="RANK POINT COUNT ACTION" python -m tests.driver train toy ...

On rank RANK, the COUNT-th arrival at POINT does ACTION: a signal's name, `hang`, `dawdle`,
`linger` or `oom`. Ranks and loader workers import this module again, so the fault reaches them too.
"""

import functools
import importlib
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

from trainloom.cli.main import main
from trainloom.recipes import plugins

FAULT_POINTS = {
    "preparing": "audio.encoding:read_audio",
    "beginning": "engine.runs.run:Run.begin",
    "loading": "engine.loader:BatchLoader._collate",
    "worker": "engine.loader:BatchLoader._collate",
    "step": "engine.learner:Learner.update",
    "gradients": "engine.learner:Learner.take_gradients",
    "validating": "engine.validation:validate",
    "saving": "storage.tensors:save",
    "sealing": "engine.runs.checkpoint:seal",
    "pruning": "storage.files:remove",
    "tracking": "engine.report.trackers:TensorBoard.log",
    "final": "storage.files:write_files",
}


def plant(rank, point, count, action):
    module, _, path = FAULT_POINTS[point].partition(":")
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, importlib.import_module(f"trainloom.{module}"))
    original, arrivals = getattr(owner, name), 0

    def wrapper(*args, **kwargs):
        nonlocal arrivals
        result = original(*args, **kwargs)
        in_worker = multiprocessing.current_process().daemon
        this_rank = os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0"))
        if rank in (this_rank, "any") and in_worker == (point == "worker"):
            arrivals += 1
            if arrivals == int(count) and os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0":
                act(action)
        return result

    setattr(owner, name, wrapper)


def act(action):
    if action == "hang":
        time.sleep(600)
    elif action == "dawdle":
        print("dawdling", flush=True)
        time.sleep(30)
    elif action == "linger":
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(8)
        print("lingered", flush=True)
    elif action == "oom":
        raise sys.modules["torch"].OutOfMemoryError("CUDA out of memory.")
    else:
        os.kill(os.getpid(), getattr(signal, action))


def gather_in_bf16_as_on_cuda():
    """Where autocast computes the norms in fp32."""
    import torch

    from trainloom.engine.hardware import Hardware

    def in_fp32(norm):
        return lambda *args: norm(*(x.float() if torch.is_tensor(x) else x for x in args))

    Hardware.gathers_bf16 = True
    torch.layer_norm, torch.group_norm = in_fp32(torch.layer_norm), in_fp32(torch.group_norm)


plugins.installed = lambda: {"toy": "tests.toy"}
if "PID_FOLDER" in os.environ:
    (Path(os.environ["PID_FOLDER"]) / str(os.getpid())).touch()
if "AS_ON_CUDA" in os.environ:
    gather_in_bf16_as_on_cuda()
if os.environ.get("FAULT"):
    plant(*os.environ["FAULT"].split())

if __name__ == "__main__":
    sys.exit(main())
