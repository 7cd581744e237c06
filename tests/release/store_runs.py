"""Run by a released version, in an empty folder: stores a stopped run and a model of each recipe.

It uses only the command line. `data/` must hold `speech`, `text` and `robot`.
"""

import contextlib
import io
import json
import shutil
import signal
import sys
from pathlib import Path

from trainloom.cli.main import main

DATA = {"bert": "data/text", "pi0": "data/robot"}
FLAGS = "--preset tiny --steps 12 --checkpoint.keep 1 --hardware.precision fp32 --log.every-steps 1"
STOP_AFTER = 5


def run(*words):
    with contextlib.redirect_stdout(out := io.StringIO()):
        return main(list(words)), out.getvalue()


def stop_midway(command, out):
    """SIGTERM comes as the run opens its metrics for a step's line."""
    appends = 0

    def watch(event, args):
        nonlocal appends
        if event == "open" and str(args[0]) == f"{out}/metrics.jsonl" and args[1] == "a":
            appends += 1
            if appends == STOP_AFTER:
                signal.raise_signal(signal.SIGTERM)

    sys.addaudithook(watch)
    assert run(*command, "--out", out)[0] == 75


def losses(folder):
    lines = Path(folder, "metrics.jsonl").read_bytes().splitlines()
    return [json.loads(line)["loss"] for line in lines]


for recipe in sys.argv[1:]:
    data = DATA.get(recipe, "data/speech")
    command = ["train", recipe, data, *FLAGS.split()]
    stop_midway(command, stopped := f"runs/{recipe}")
    finished = str(shutil.copytree(stopped, f"finished/{recipe}"))
    assert run(*command, "--out", finished)[0] == 0
    shutil.copytree(f"{finished}/model", f"models/{recipe}")
    scores = json.loads(run("eval", f"models/{recipe}", data, "--json")[1])
    expected = {
        "command": command,
        "stopped_at": (step := len(losses(stopped))),
        "next_losses": losses(finished)[step : step + 3],
        "eval": {name: value for name, value in scores.items() if isinstance(value, int | float)},
    }
    Path("expected").mkdir(exist_ok=True)
    Path(f"expected/{recipe}.json").write_text(json.dumps(expected), encoding="utf-8")
