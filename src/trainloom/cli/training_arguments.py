"""The arguments that `train`, `prepare` and `check` share."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from trainloom.cli.arguments import (
    Parser,
    small_count,
)
from trainloom.engine.config import settings
from trainloom.engine.config.schema import DEFAULT_PRESET, Config
from trainloom.recipes import registry
from trainloom.recipes.spec import AnySpec

_NOT_FLAGS = ("recipe", "train", "valid")  # settings that have arguments of their own
NUM_SHOWN = 10  # settings in --help: these, then the recipe's own, and then the others
_ALWAYS_SHOWN = ("budget", "steps", "preset", "init", "parent")
_OFTEN_CHANGED = ("batch.size", "optim.lr", "checkpoint.mirror", "seed", "hardware.device")


def add_training_arguments(parser: Parser, needs_out: bool = False) -> None:
    out, add = "--out RUN" if needs_out else "[--out RUN]", parser.add_argument
    parser.usage = f"%(prog)s RECIPE DATA... {out} [--SECTION.KEY VALUE]..."
    add("recipe", metavar="RECIPE", help=", ".join([*registry.BUILT_IN, "or FILE.py"]))
    add("data", metavar="DATA", nargs="+", help="a folder, a listing or a Hub name")
    add("--out", metavar="RUN", type=Path, required=needs_out, help="run folder")
    add("--valid", metavar="DATA", action="append", help="validation data; else some is held out")
    add("--processes", metavar="N", type=small_count, default=1, help="ranks on this machine")
    add("--config", metavar="FILE", type=Path, help="YAML settings; flags win")
    parser.add_json()
    words = parser.words
    first = words[:1] if words and not words[0].startswith("-") else []
    add("--help-all", action="help", help="show every setting")
    if named := first or [word for word in words if word in registry.BUILT_IN]:
        _add_recipe(parser, named[0])
    else:
        parser.epilog = "Name a recipe before --help to list its settings."


def _add_recipe(parser: Parser, name: str) -> None:
    spec = registry.get_spec(registry.register(name))
    presets = spec.loaded_presets()
    defaults, shows_all = presets[DEFAULT_PRESET], "--help-all" in parser.words
    common = list(dict.fromkeys([*_ALWAYS_SHOWN, *spec.common_settings, *_OFTEN_CHANGED]))[
        :NUM_SHOWN
    ]
    rest = [key for key in settings.values(defaults) if key not in (*_NOT_FLAGS, *common)]
    parser.add_settings(defaults, common, "the settings that people change")
    parser.add_settings(defaults, rest, hidden=not shows_all)
    parser.epilog = f"Presets: {', '.join(presets)}. Values in brackets are those of small."
    if not shows_all:
        parser.epilog += f" --help-all lists {len(rest)} more settings."
    if parser.command == "train":
        parser.example = f"trainloom train {name} {spec.example}"


def flags_of(args: Namespace) -> dict[str, Any]:
    return {**args.flags, "train": args.data, **({"valid": args.valid} if args.valid else {})}


def spec_and_config(args: Namespace) -> tuple[AnySpec, Config]:
    from trainloom.engine.runs.run import Run
    from trainloom.recipes.configure import configure

    name, run = registry.register(args.recipe), Run(args.out) if args.out else None
    return registry.get_spec(name), configure(name, flags_of(args), args.config, run)
