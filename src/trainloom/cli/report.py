"""`trainloom report`."""

from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import (
    Parser,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.storage.outputs import is_run
from trainloom.terminal import print_result


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("runs", metavar="RUN", type=Path, nargs="+", help="run folders, finished or not")
    add("--out", metavar="FILE", type=Path, help="[report.html, in the run if only one]")
    parser.add_json()


def run(args: Namespace, context: Context) -> None:
    from trainloom.engine.report.page import RunReport, render_page, write_page
    from trainloom.engine.runs.run import Run

    runs = [Run(folder) for folder in args.runs]
    out = args.out or (runs[0].report if len(runs) == 1 else Path("report.html"))
    if out == Run(out.parent).report and is_run(out.parent):
        write_page(reports := list(map(RunReport, runs)), out)
    else:
        outputs = outputs_of(args, context.terminal)
        outputs.check_file(out)
        outputs.write(out, render_page(reports := list(map(RunReport, runs))))
    remarks = [f"{report.name}: {remark}" for report in reports for remark in report.remarks]
    text = "\n".join([*remarks, f"The report is in {out}"])
    print_result(args.json, {"path": str(out), "remarks": remarks}, text)


COMMAND = Command(
    "Write a page with the curves and samples of a run, or compare several.",
    add_arguments,
    run,
    needs_torch=False,
)
