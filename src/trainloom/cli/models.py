"""The commands that take a trained model: eval, fill, average and export."""

from argparse import Namespace

from trainloom import recipes
from trainloom.cli import voice
from trainloom.engine.config import settings
from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import read_sets
from trainloom.engine.distributed.stop import Stop
from trainloom.engine.reporter import format_metrics
from trainloom.engine.runs import averaging
from trainloom.engine.start.resolve import DEFAULT_PRESET
from trainloom.engine.validation import evaluate
from trainloom.errors import TrainloomError, suggest
from trainloom.recipes.loading import load_model
from trainloom.storage import files
from trainloom.terminal import Terminal, print_findings, print_result


def score(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    if args.out:
        files.require_unused(args.out)
    wanted = recipes.TASKS["speak"] if args.judge else [args.recipe] if args.recipe else ()
    recipe, model, hardware = loaded = load_model(args.model, args.flags, terminal, wanted)
    judge = voice.judge(args, loaded, terminal) if args.judge else None
    (examples,) = read_sets(type(recipe), recipe.config, [args.data], "test", terminal)
    encoded = recipe.encode(recipe.config, recipe.assets, {"test": Split([examples])}, terminal)
    split = encoded["test"]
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
        files.write_folder(args.out, {name: make() for name, make in found.files.items()})
        found.record["plots"] = found.facts["plots"] = str(args.out)
    print_findings(args.json, found)


def fill(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    loaded = load_model(args.model, args.flags, terminal, recipes.TASKS["fill"])
    masks = loaded.inference(terminal)(args.text, args.top)
    lists = ("\n".join(f"{x['probability']:6.1%}  {x['token']}" for x in own) for own in masks)
    print_result(args.json, {"masks": masks}, "\n\n".join(lists))


def average(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    run, folders = averaging.choose_checkpoints(args.checkpoints, args.last)
    stored = run.stored_settings() or {}
    blank = type(recipes.presets(stored["recipe"])[DEFAULT_PRESET])()
    flags = {**args.flags, **({"train": args.data} if args.data else {})}
    config = settings.override(settings.override(blank, stored, run.record), flags)
    averaging.write_mean(recipes.recipe_class(config.recipe), config, folders, args.out, terminal)
    names = [folder.name for folder in folders]
    record = {"model": str(args.out), "checkpoints": names}
    print_result(args.json, record, f"The mean of {', '.join(names)} is in {args.out}")


def export(args: Namespace, terminal: Terminal, stop: Stop) -> None:
    wanted, own = (["pi0"], [args.robot]) if args.robot else ([], [])
    recipe, model, _ = load_model(args.model, {"hardware.device": "cpu"}, terminal, wanted)
    formats = recipes.part(recipe.config.recipe, "export").FORMATS
    if args.format not in formats:
        raise TrainloomError(f"There is no format {args.format}. {suggest(args.format, formats)}")
    written = formats[args.format](recipe, model, args.out, *own)
    print_result(args.json, {"path": str(written)}, f"The model is in {written}")
