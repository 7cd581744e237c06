"""`trainloom prepare`."""

from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import (
    Parser,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.training_arguments import add_training_arguments, spec_and_config
from trainloom.engine.distributed.ranks import RankInfo
from trainloom.engine.reporter import Findings, Reporter
from trainloom.terminal import print_findings


def add_arguments(parser: Parser) -> None:
    add_training_arguments(parser)


def run(args: Namespace, context: Context) -> None:
    from trainloom.engine.data.prepare import prepare
    from trainloom.engine.runs.run import Run

    is_main = RankInfo.from_environment().rank == 0  # the others share the work, and say nothing
    (spec, config), terminal = spec_and_config(args), context.terminal if is_main else Reporter()
    reader = spec.reader_class()
    data = prepare(reader, config, terminal)
    earlier = Run.to_fork(Path(config.parent)) if config.parent else args.out and Run(args.out)
    if earlier and earlier.stored_settings():
        assets = earlier.stored_assets()
    else:
        assets = reader.fit(config, data.train, terminal)
    data = data.encoded(reader, config, assets, terminal)
    skipped = [vars(example) for example in data.skipped]
    record = {"usable": len(data.train) + len(data.valid), "skipped": skipped}
    facts = {**data.summary(reader.unit), "skipped": f"{len(skipped):,}"}
    if is_main:
        print_findings(args.json, Findings(record, facts))


COMMAND = Command(
    "Do the data work of `train` ahead of time. Needs no GPU.",
    add_arguments,
    run,
    needs_torch=False,
)
