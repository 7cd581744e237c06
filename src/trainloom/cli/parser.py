"""The table of commands, and choosing among them."""

from argparse import Namespace
from collections.abc import Sequence

from trainloom.cli import (
    average,
    cache,
    check,
    demo,
    eval,
    export,
    fill,
    lm,
    predict,
    prepare,
    record,
    report,
    rollout,
    segment,
    serve,
    speak,
    train,
    transcribe,
)
from trainloom.cli.arguments import Parser
from trainloom.errors import TrainloomError, suggest
from trainloom.recipes import registry
from trainloom.version import __version__

COMMANDS = {
    "demo": demo.COMMAND,
    "check": check.COMMAND,
    "train": train.COMMAND,
    "prepare": prepare.COMMAND,
    "eval": eval.COMMAND,
    "average": average.COMMAND,
    "export": export.COMMAND,
    "transcribe": transcribe.COMMAND,
    "segment": segment.COMMAND,
    "speak": speak.COMMAND,
    "fill": fill.COMMAND,
    "predict": predict.COMMAND,
    "record": record.COMMAND,
    "rollout": rollout.COMMAND,
    "report": report.COMMAND,
    "serve": serve.COMMAND,
    "lm": lm.COMMAND,
    "cache": cache.COMMAND,
}


def parse(words: Sequence[str]) -> Namespace:
    name, rest = (words[0], words[1:]) if words else ("--help", [])
    if name in ("-h", "--help", "--version"):
        print(f"trainloom {__version__}" if name == "--version" else _overview())
        raise SystemExit(0)
    if any("\0" in word for word in words):
        raise TrainloomError("An argument holds a NUL character. Remove it.")
    if name not in COMMANDS:
        raise TrainloomError(f"There is no command {name}. {suggest(name, COMMANDS)}")
    COMMANDS[name].add_arguments(parser := Parser(name, COMMANDS[name].description, rest))
    args = parser.parse()
    args.command = name
    return args


def _overview() -> str:
    return "\n".join(
        [
            "usage: trainloom COMMAND ...\n",
            "Train your own models with one command that you can kill at any moment.\n",
            "commands:",
            *(f"  {name:<12}{command.description}" for name, command in COMMANDS.items()),
            "\nrecipes:",
            *(f"  {name:<12}{spec.description}" for name, spec in registry.BUILT_IN.items()),
            "\n`trainloom train RECIPE --help` shows an example, and the main settings.",
        ]
    )
