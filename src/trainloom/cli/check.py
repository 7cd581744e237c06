"""`trainloom check`."""

import dataclasses
import functools
from argparse import Namespace

from trainloom.cli import prepare
from trainloom.cli.arguments import (
    Parser,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.training_arguments import add_training_arguments, spec_and_config
from trainloom.errors import TrainloomError
from trainloom.recipes.spec import force
from trainloom.terminal import print_findings


def add_arguments(parser: Parser) -> None:
    parser.add_argument("--model", help="list the examples on which this model's loss is highest")
    add_training_arguments(parser)


def run(args: Namespace, context: Context) -> None:
    (spec, config), terminal = spec_and_config(args), context.terminal
    if args.model and not (spec.check and spec.model_check):
        raise TrainloomError("--model ranks transcripts. Use it with `trainloom check asr`.")
    if not spec.check:
        prepare.run(args, context)  # which names and counts the bad examples
        return
    if args.model:
        from trainloom.engine.validation import evaluate
        from trainloom.recipes.loading import load_model

        prefixes = "hardware.", "validation."
        flags = {key: value for key, value in args.flags.items() if key.startswith(prefixes)}
        recipe, model, hardware = load_model(args.model, flags, terminal, recipe_name=config.recipe)
        sections = {name: getattr(recipe.config, name) for name in config.model_sections}
        config = dataclasses.replace(config, **sections)  # to read the data as that model does
    findings = force(spec.check)(config, terminal)
    usable = findings.record.get("usable", True)
    if args.model and spec.model_check and usable:
        predict = functools.partial(evaluate, recipe, model, hardware=hardware)
        force(spec.model_check)(config, predict, findings)
    print_findings(args.json, findings)
    if not usable:
        raise TrainloomError(f"There is no usable data in {', '.join(args.data)}.")


COMMAND = Command(
    "Report on a data set, and name what is wrong with it.", add_arguments, run, needs_torch=False
)
