"""The commands that take training data, and `report`.

`prepare` and `check` on cached data never need PyTorch, so what does is imported where it is used.
"""

import dataclasses
import functools
import os
from argparse import Namespace
from pathlib import Path

from trainloom import recipes
from trainloom.engine.config.schema import Config
from trainloom.engine.data.prepare import prepare as prepare_data
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.reporter import Findings
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError
from trainloom.storage import files
from trainloom.terminal import Terminal, print_findings, print_result


def _config(args: Namespace) -> Config:
    flags = {**args.flags, "train": args.data, **({"valid": args.valid} if args.valid else {})}
    return recipes.configure(args.recipe, flags, args.config, Run(args.out) if args.out else None)


def train(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    from trainloom.engine import loop
    from trainloom.engine.distributed.rendezvous import RankInfo

    folder = Run(args.out)
    place = RankInfo.from_environment()
    if "RANK" in os.environ and args.processes not in (1, place.size):
        raise TrainloomError("A launcher has started the ranks already. Drop --processes.")
    loop.train(recipes.recipe_class(args.recipe), _config(args), folder, terminal, stop)
    if place.rank == 0:
        terminal.note(f"Curves and samples are in {folder.report}")
        print_result(args.json, {"model": str(folder.model)}, f"The model is in {folder.model}")


def report(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    from trainloom.engine.report.page import RunReport, write_page

    runs = [Run(folder) for folder in args.runs]
    out = args.out or (runs[0].report if len(runs) == 1 else Path("report.html"))
    write_page(stories := list(map(RunReport, runs)), out)
    remarks = [f"{story.name}: {remark}" for story in stories for remark in story.remarks]
    said = "\n".join([*remarks, f"The report is in {out}"])
    print_result(args.json, {"path": str(out), "remarks": remarks}, said)


def prepare(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    kind, config = recipes.reading_class(args.recipe), _config(args)
    data = prepare_data(kind, config, terminal)
    run = Run.to_fork(Path(config.parent)) if config.parent else args.out and Run(args.out)
    begun = run and run.stored_settings()
    assets = files.read_folder(run.assets) if begun else kind.fit(config, data.train, terminal)
    data = data.encoded(kind, config, assets, terminal)
    skipped = [vars(one) for one in data.skipped]
    record = {"usable": len(data.train) + len(data.valid), "skipped": skipped}
    facts = {**data.summary(kind.unit), "skipped": f"{len(skipped):,}"}
    print_findings(args.json, Findings(record, facts))


def check(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    if args.recipe not in recipes.NAMES and not args.model:
        prepare(args, terminal, stop)  # which names and counts the bad examples
        return
    config, judge, module = _config(args), None, recipes.part(args.recipe, "check")
    if args.model:
        if not hasattr(module, "rank"):
            raise TrainloomError("--model ranks transcripts. Use it with `trainloom check asr`.")
        from trainloom.engine.validation import evaluate
        from trainloom.recipes.loading import load_model

        own = {key: raw for key, raw in args.flags.items() if key.startswith(("hardware", "valid"))}
        recipe, model, hardware = load_model(args.model, own, terminal, [args.recipe])
        sections = {name: getattr(recipe.config, name) for name in config.model_sections}
        config = dataclasses.replace(config, **sections)  # to read the data as that model does
        judge = functools.partial(evaluate, recipe, model, hardware=hardware)
    found = module.check(config, terminal)
    if judge and found.record["usable"]:
        module.rank(config, judge, found)
    print_findings(args.json, found)
    if not found.record["usable"]:
        raise TrainloomError(f"There is no usable data in {', '.join(args.data)}.")
