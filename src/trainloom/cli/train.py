"""`trainloom train`."""

import os
from argparse import Namespace

from trainloom.cli.arguments import Parser
from trainloom.cli.command import Command, Context
from trainloom.cli.training_arguments import add_training_arguments, flags_of
from trainloom.errors import TrainloomError
from trainloom.recipes import registry
from trainloom.terminal import print_result


def add_arguments(parser: Parser) -> None:
    add_training_arguments(parser, needs_out=True)


def run(args: Namespace, context: Context) -> None:
    from trainloom import training
    from trainloom.engine.distributed.ranks import RankInfo
    from trainloom.engine.report.page import RunReport
    from trainloom.engine.runs.run import Run

    rank_info, out = RankInfo.from_environment(), Run(args.out)
    if "RANK" in os.environ and args.processes not in (1, rank_info.size):
        raise TrainloomError("A launcher has started the ranks already. Drop --processes.")
    name, terminal = registry.register(args.recipe), context.terminal
    training.train(name, flags_of(args), args.config, out, terminal, context.stop, context.started)
    if rank_info.rank:
        return
    verdict = RunReport(out).verdict
    advice, longer = verdict.advice, verdict.going_on
    print_result(args.json, {"model": str(out.model)}, f"The model is in {out.model}")
    lines = [
        f"Curves and samples are in {out.report}\n",
        *verdict.sentences,
        f"Most likely to help: {advice.text}",
        *([f"  {advice.command}"] if advice.command else []),
        *([] if advice.command == longer else [f"To train it for longer:\n  {longer}"]),
        f"To use the model:\n  {verdict.usage}",
    ]
    terminal.note("\n".join(lines))


COMMAND = Command("Train a model, or resume a run that was stopped.", add_arguments, run)
