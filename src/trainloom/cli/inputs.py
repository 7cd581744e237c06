"""Which files a command reads, so that its outputs spare them."""

import os
from argparse import Namespace
from pathlib import Path

from trainloom.engine.reporter import Reporter
from trainloom.storage.outputs import Outputs

# Any setting may name a file. That a value such as "cpu" or "." names a folder is chance.
_FOLDER_SETTINGS = ("decode.lm", "decode.add_text", "vocoder", "codec.name")


def outputs_of(args: Namespace, reporter: Reporter, *inputs: str | Path | None) -> Outputs:
    """The model, the recipe's files and the settings' files are added to `inputs`."""
    named = [
        value
        for key, value in args.flags.items()
        if key in _FOLDER_SETTINGS or os.path.isfile(value)
    ]
    model, recipes = vars(args).get("model"), vars(args).get("recipe", [])
    return Outputs([*inputs, *named, model, *recipes], reporter.warn)
