"""The arguments that `train`, `prepare` and `check` share."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from trainloom.cli.arguments import (
    Parser,
    small_count,
)
from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.recipes import registry
from trainloom.recipes.spec import AnySpec

_NOT_FLAGS = ("recipe", "train", "valid")  # settings that have arguments of their own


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
    if named := first or [word for word in words if word in registry.BUILT_IN]:
        presets = registry.get_spec(registry.register(named[0])).loaded_presets()
        keys = [key for key in settings.values(presets["small"]) if key not in _NOT_FLAGS]
        parser.add_settings(presets["small"], keys)
        parser.epilog = f"Presets: {', '.join(presets)}. Values in brackets are those of small."
    else:
        parser.epilog = "Name a recipe before --help to list its settings."


def flags_of(args: Namespace) -> dict[str, Any]:
    return {**args.flags, "train": args.data, **({"valid": args.valid} if args.valid else {})}


def spec_and_config(args: Namespace) -> tuple[AnySpec, Config]:
    from trainloom.engine.runs.run import Run
    from trainloom.recipes.configure import configure

    name, run = registry.register(args.recipe), Run(args.out) if args.out else None
    return registry.get_spec(name), configure(name, flags_of(args), args.config, run)
