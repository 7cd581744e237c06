"""What each command calls, and what it prints. Results go to stdout.

`prepare` and `check` on cached data never need PyTorch, so what does is imported where it is used.
"""

import dataclasses
import functools
import os
import shlex
import subprocess
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from trainloom import recipes
from trainloom.cli import robot, serving, speech, voice
from trainloom.cli.parser import parse
from trainloom.engine import settings
from trainloom.engine.config import Config
from trainloom.engine.data import Split
from trainloom.engine.disk import files
from trainloom.engine.prepare import prepare, read_sets
from trainloom.engine.reporter import Findings, format_metrics
from trainloom.engine.resolve import DEFAULT_PRESET
from trainloom.engine.runs.run import Run
from trainloom.engine.stop import Stop
from trainloom.errors import Ending, TrainloomError, suggest
from trainloom.terminal import Terminal, print_findings, print_result, printable


def run(args: Namespace, stop: Stop, say: Callable[[Ending], None]) -> None:
    commands = {
        "demo": _demo,
        "check": _check,
        "train": _train,
        "prepare": _prepare,
        "eval": _eval,
        "average": _average,
        "export": _export,
        "transcribe": speech.transcribe,
        "segment": speech.segment,
        "lm": speech.lm,
        "speak": voice.speak,
        "fill": _fill,
        "record": robot.record,
        "rollout": robot.rollout,
        "serve": serving.serve,
        "report": _report,
    }
    commands[args.command](args, Terminal(say), stop)


def _config(args: Namespace) -> Config:
    flags = {**args.flags, "train": args.data, **({"valid": args.valid} if args.valid else {})}
    return recipes.configure(args.recipe, flags, args.config, Run(args.out) if args.out else None)


def _train(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    from trainloom.engine import loop
    from trainloom.engine.ranks.rendezvous import Place

    folder = Run(args.out)
    place = Place.from_environment()
    if "RANK" in os.environ and args.processes not in (1, place.size):
        raise TrainloomError("A launcher has started the ranks already. Drop --processes.")
    loop.train(recipes.recipe_class(args.recipe), _config(args), folder, terminal, stop)
    if place.rank == 0:
        terminal.note(f"Curves and samples are in {folder.report}")
        print_result(args.json, {"model": str(folder.model)}, f"The model is in {folder.model}")


def _report(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    from trainloom.engine.report.page import Story, write_page

    runs = [Run(folder) for folder in args.runs]
    out = args.out or (runs[0].report if len(runs) == 1 else Path("report.html"))
    write_page(stories := list(map(Story, runs)), out)
    remarks = [f"{story.name}: {remark}" for story in stories for remark in story.remarks]
    said = "\n".join([*remarks, f"The report is in {out}"])
    print_result(args.json, {"path": str(out), "remarks": remarks}, said)


def _prepare(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    kind, config = recipes.reading_class(args.recipe), _config(args)
    data = prepare(kind, config, terminal)
    run = Run.to_fork(Path(config.parent)) if config.parent else args.out and Run(args.out)
    begun = run and run.stored_settings()
    assets = files.read_folder(run.assets) if begun else kind.fit(config, data.train, terminal)
    data = data.encoded(kind, config, assets, terminal)
    skipped = [vars(one) for one in data.skipped]
    record = {"usable": len(data.train) + len(data.valid), "skipped": skipped}
    facts = {**data.summary(kind.unit), "skipped": f"{len(skipped):,}"}
    print_findings(args.json, Findings(record, facts))


def _check(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    if args.recipe not in recipes.NAMES and not args.model:
        _prepare(args, terminal, stop)  # which names and counts the bad examples
        return
    config, judge, module = _config(args), None, recipes.part(args.recipe, "check")
    if args.model:
        if not hasattr(module, "rank"):
            raise TrainloomError("--model ranks transcripts. Use it with `trainloom check asr`.")
        from trainloom.engine.validation import evaluate

        own = {key: raw for key, raw in args.flags.items() if key.startswith(("hardware", "valid"))}
        recipe, model, hardware = recipes.load_model(args.model, own, terminal, [args.recipe])
        sections = {name: getattr(recipe.config, name) for name in config.model_sections}
        config = dataclasses.replace(config, **sections)  # to read the data as that model does
        judge = functools.partial(evaluate, recipe, model, hardware=hardware)
    found = module.check(config, terminal)
    if judge and found.record["usable"]:
        module.rank(config, judge, found)
    print_findings(args.json, found)
    if not found.record["usable"]:
        raise TrainloomError(f"There is no usable data in {', '.join(args.data)}.")


def _eval(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    from trainloom.engine.validation import evaluate

    if args.out:
        files.require_unused(args.out)
    wanted = recipes.VOICES if args.judge else [args.recipe] if args.recipe else ()
    recipe, model, hardware = loaded = recipes.load_model(args.model, args.flags, terminal, wanted)
    judge = voice.judge(args, loaded, terminal) if args.judge else None
    (examples,) = read_sets(type(recipe), recipe.config, [args.data], "test", terminal)
    split = recipe.encode(recipe.config, recipe.assets, {"test": Split([examples])}, terminal)[
        "test"
    ]
    records = evaluate(recipe, model, split, hardware)
    scores, found = recipe.score(records, split), recipe.explain(records, split)
    terminal.outliers(scores)
    found = judge(split) if judge else found
    skipped = [vars(one) for one in examples.skipped]
    count = f"{len(split):,}" + (f", and {len(skipped):,} skipped" if skipped else "")
    found.record = {"count": len(split), **scores.metrics, **found.record}
    found.record |= {"skipped": skipped, "outliers": scores.outliers}
    found.facts = {"count": count, **format_metrics(scores.metrics), **found.facts}
    if args.out and not found.files:
        terminal.warn(f"The {recipe.config.recipe} recipe has no plots to put in --out.")
    elif args.out:
        with files.atomically(args.out) as draft:
            files.write_folder(draft, {name: make() for name, make in found.files.items()})
        found.record["plots"] = found.facts["plots"] = str(args.out)
    print_findings(args.json, found)


def _fill(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    loaded = recipes.load_model(args.model, args.flags, terminal, ["bert"])
    masks = recipes.part("bert", "infer").fill(*loaded, args.text, args.top)
    lists = ("\n".join(f"{x['probability']:6.1%}  {x['token']}" for x in own) for own in masks)
    print_result(args.json, {"masks": masks}, "\n\n".join(lists))


def _average(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    from trainloom.engine.runs import merge

    run, folders = merge.choose_checkpoints(args.checkpoints, args.last)
    stored = run.stored_settings() or {}
    blank = type(recipes.presets(stored["recipe"])[DEFAULT_PRESET])()
    flags = {**args.flags, **({"train": args.data} if args.data else {})}
    config = settings.override(settings.override(blank, stored, run.record), flags)
    merge.write_mean(recipes.recipe_class(config.recipe), config, folders, args.out, terminal)
    names = [folder.name for folder in folders]
    record = {"model": str(args.out), "checkpoints": names}
    print_result(args.json, record, f"The mean of {', '.join(names)} is in {args.out}")


def _export(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    wanted, own = (["pi0"], [args.robot]) if args.robot else ([], [])
    recipe, model, _ = recipes.load_model(args.model, {"hardware.device": "cpu"}, terminal, wanted)
    formats = recipes.part(recipe.config.recipe, "export").FORMATS
    if args.format not in formats:
        raise TrainloomError(f"There is no format {args.format}. {suggest(args.format, formats)}")
    written = formats[args.format](recipe, model, args.out, *own)
    print_result(args.json, {"path": str(written)}, f"The model is in {written}")


def _demo(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    """Print each command before running it, so that the demo teaches them."""

    def command(*words: str | Path) -> None:
        line = list(map(str, words))
        quoted = subprocess.list2cmdline(line) if os.name == "nt" else shlex.join(line)
        terminal.console.print(f"\n$ trainloom {printable(quoted)}", style="bold cyan")
        run(parse(line), stop, terminal.ending)

    folder = args.out or Path("runs") / f"demo-{args.recipe}"
    part = recipes.part(args.recipe, "demo")
    part.demo(folder, args.budget or part.BUDGET, command, terminal)
