"""What each command calls, and what it prints. Results go to stdout."""

import os
import shlex
import subprocess
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainloom import recipes
from trainloom.cli.parser import parse
from trainloom.cli.terminal import Terminal, aligned, format_metrics, printable
from trainloom.engine import loop
from trainloom.engine.config import Config
from trainloom.engine.data import Split
from trainloom.engine.journal import to_json
from trainloom.engine.prepare import prepare, read_sets
from trainloom.engine.rendezvous import Place
from trainloom.engine.resolve import resolve
from trainloom.engine.run import Run
from trainloom.engine.stop import Stop
from trainloom.engine.validation import evaluate
from trainloom.errors import Ending, TrainloomError


def run(args: Namespace, stop: Stop, say: Callable[[Ending], None]) -> None:
    commands = {
        "demo": _demo,
        "train": _train,
        "prepare": _prepare,
        "eval": _eval,
        "transcribe": _transcribe,
    }
    commands[args.command](args, Terminal(say), stop)


def _result(args: Namespace, record: dict[str, Any], text: str) -> None:
    print(to_json(record) if args.json else printable(text), flush=True)


def _config(args: Namespace) -> Config:
    flags = {**args.flags, "train": args.data, **({"valid": args.valid} if args.valid else {})}
    folder = Run(args.out) if args.out else None
    return resolve(args.recipe, recipes.presets(args.recipe), flags, args.config, folder)


def _train(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    folder = Run(args.out)
    place = Place.from_environment()
    if "RANK" in os.environ and args.processes not in (1, place.size):
        raise TrainloomError("A launcher has started the ranks already. Drop --processes.")
    loop.train(recipes.recipe_class(args.recipe), _config(args), folder, terminal, stop)
    if place.rank == 0:
        _result(args, {"model": str(folder.model)}, f"The model is in {folder.model}")


def _prepare(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    kind = recipes.recipe_class(args.recipe)
    data = prepare(kind, _config(args), terminal)
    skipped = [vars(one) for one in data.skipped]
    record = {"usable": len(data.train) + len(data.valid), "skipped": skipped}
    _result(args, record, aligned({**data.summary(kind.unit), "skipped": f"{len(skipped):,}"}))


def _eval(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    recipe, model, hardware = recipes.load_model(args.model, args.flags, terminal)
    (examples,) = read_sets(type(recipe), recipe.config, [args.data], False, terminal)
    scores = evaluate(recipe, model, Split([examples]), hardware)
    terminal.examples(scores)
    skipped = [vars(one) for one in examples.skipped]
    count = f"{len(examples):,}" + (f", and {len(skipped):,} skipped" if skipped else "")
    record = {
        "count": len(examples),
        **scores.metrics,
        "skipped": skipped,
        "outliers": scores.outliers,
    }
    _result(args, record, aligned({"count": count, **format_metrics(scores.metrics)}))


def _transcribe(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    """A file that cannot be read leaves an empty line, so that lines and files stay paired."""
    recipe, model, hardware = recipes.load_model(args.model, args.flags, terminal)
    transcriber = recipes.part(recipe.config.recipe, "infer").Transcriber(recipe, model, hardware)
    results, faults = [], []
    for path in args.audio:
        try:
            text = transcriber.transcribe(path)
        except TrainloomError as fault:
            text = None
            faults.append(str(fault))
        results.append({"file": str(path), "text": text})
        if not args.json:
            print(text or "", flush=True)
    if args.json:
        print(to_json({"transcripts": results}), flush=True)
    if faults:
        raise TrainloomError("\n".join(faults))


def _demo(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    """Print each command before running it, so that the demo teaches them."""

    def command(*words: str | Path) -> None:
        line = list(map(str, words))
        quoted = subprocess.list2cmdline(line) if os.name == "nt" else shlex.join(line)
        terminal.console.print(f"\n$ trainloom {printable(quoted)}", style="bold cyan")
        run(parse(line), stop, terminal.ending)

    folder = args.out or Path("runs") / f"demo-{args.recipe}"
    recipes.part(args.recipe, "demo").demo(folder, args.budget, command, terminal)
