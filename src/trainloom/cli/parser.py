"""The commands and their flags. Nothing here imports torch, so `--help` is quick."""

import argparse
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from trainloom import __version__, recipes
from trainloom.engine import settings
from trainloom.engine.config import Config
from trainloom.errors import TrainloomError, suggest

_SETTING = "setting:"  # prefix of the attributes that hold settings
_OWN_ARGUMENTS = ("recipe", "train", "valid")
_MODEL_HELP = "a run folder, its model/ folder or one of its checkpoints"
_INFERENCE = ("hardware.device", "hardware.threads")
_SCORING = (*_INFERENCE, "validation.batch_size", "corpus.text_column", "corpus.encoding")


class _Parser(argparse.ArgumentParser):
    def __init__(self, name: str, about: str, usage: str | None = None) -> None:
        super().__init__(f"trainloom {name}", usage, about, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise TrainloomError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def add_settings(self, defaults: Config, keys: Sequence[str]) -> None:
        known, values = settings.describe(type(defaults)), settings.values(defaults)
        groups: dict[str, Any] = {}
        for key in keys:
            section, kind = key.rpartition(".")[0] or "run", known[key].core
            if section not in groups:
                groups[section] = self.add_argument_group(section)
            choices = typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()
            about = known[key].help + (f" One of: {', '.join(choices)}." if choices else "")
            groups[section].add_argument(
                settings.flag(key),
                dest=_SETTING + key,
                default=argparse.SUPPRESS,
                metavar="true|false" if kind is bool else "VALUE",
                help=f"{about} [{settings.show(values[key])}]".replace("%", "%%"),
                **({"nargs": "?", "const": "true"} if kind is bool else {}),
            )

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        # --batch.micro_size, as config.yaml spells it, means --batch.micro-size.
        words = [
            "=".join([word.split("=")[0].replace("_", "-"), *word.split("=")[1:]])
            if word.startswith("--")
            else word
            for word in words
        ]
        known = [flag for action in self._actions for flag in action.option_strings]
        for word in words[: words.index("--") if "--" in words else None]:
            if word.startswith("--") and (flag := word.split("=")[0]) not in known:
                raise TrainloomError(f"There is no setting {flag}. {settings.nearest(flag, known)}")
        args = self.parse_intermixed_args(words)
        found = vars(args).items()
        args.flags = {k.removeprefix(_SETTING): v for k, v in found if k.startswith(_SETTING)}
        return args


COMMANDS = {
    "demo": "Train a model on made-up data, to see how it all works.",
    "train": "Train a model, or go on with a run that was stopped.",
    "prepare": "Do the data work of `train` ahead of time. Needs no GPU.",
    "eval": "Score a model on a data set.",
    "transcribe": "Print what is said in audio files, one line a file.",
}


def parse(words: Sequence[str]) -> argparse.Namespace:
    name, rest = (words[0], words[1:]) if words else ("--help", [])
    if name in ("-h", "--help", "--version"):
        print(f"trainloom {__version__}" if name == "--version" else _overview())
        raise SystemExit(0)
    if name not in COMMANDS:
        raise TrainloomError(f"There is no command {name}. {suggest(name, COMMANDS)}")
    parser = _training(name, rest) if name in ("train", "prepare") else _using(name)
    args = parser.parse(rest)
    args.command = name
    return args


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 256:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 256")
    return int(text)


def _overview() -> str:
    return "\n".join(
        [
            "usage: trainloom COMMAND ...\n",
            "Train your own models with one command that you can kill at any moment.\n",
            "commands:",
            *(f"  {name:<12}{about}" for name, about in COMMANDS.items()),
            "\nrecipes:",
            *(f"  {name:<12}{about}" for name, about in recipes.NAMES.items()),
            "\n`trainloom train RECIPE --help` lists a recipe's settings.",
        ]
    )


def _training(name: str, words: Sequence[str]) -> _Parser:
    out = "--out RUN" if name == "train" else "[--out RUN]"
    parser = _Parser(
        name, COMMANDS[name], f"%(prog)s RECIPE DATA... {out} [--SECTION.KEY VALUE]..."
    )
    parser.add_argument("recipe", metavar="RECIPE", help=", ".join(recipes.NAMES))
    parser.add_argument("data", metavar="DATA", nargs="+", help="training data")
    parser.add_argument(
        "--out", metavar="RUN", type=Path, required=name == "train", help="run folder"
    )
    parser.add_argument(
        "--valid", metavar="DATA", action="append", help="validation data; else some is held out"
    )
    parser.add_argument(
        "--processes", metavar="N", type=_count, default=1, help="ranks to start on this machine"
    )
    parser.add_argument("--config", metavar="FILE", type=Path, help="YAML settings; flags win")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    positional = words[:1] if words and not words[0].startswith("-") else []
    if named := positional or [word for word in words if word in recipes.NAMES]:
        presets = recipes.presets(named[0])
        keys = [key for key in settings.values(presets["small"]) if key not in _OWN_ARGUMENTS]
        parser.add_settings(presets["small"], keys)
        parser.epilog = f"Presets: {', '.join(presets)}. Values in brackets are those of small."
    else:
        parser.epilog = "Name a recipe before --help to list its settings."
    return parser


def _using(name: str) -> _Parser:
    parser = _Parser(name, COMMANDS[name])
    if name == "demo":
        parser.add_argument("recipe", metavar="RECIPE", nargs="?", default="asr", help="[asr]")
        parser.add_argument("--out", metavar="DIR", type=Path, help="[runs/demo-RECIPE]")
        parser.add_argument("--budget", default="60s", help="time to train for [60s]")
        return parser
    parser.add_argument("model", metavar="MODEL", type=Path, help=_MODEL_HELP)
    if name == "eval":
        parser.add_argument("data", metavar="DATA", help="data with the right answers")
    else:
        parser.add_argument(
            "audio", metavar="AUDIO", type=Path, nargs="+", help="WAV, FLAC, MP3, OGG"
        )
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    parser.add_settings(recipes.presets("asr")["small"], _SCORING if name == "eval" else _INFERENCE)
    return parser
