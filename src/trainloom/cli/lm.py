"""`trainloom lm`."""

from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import (
    Parser,
)
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.engine.config import settings
from trainloom.terminal import print_result


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("text", metavar="TEXT", nargs="+", help="text files, or corpora")
    add("--out", metavar="FILE", type=Path, required=True, help="an .arpa or .arpa.gz")
    add("--order", type=int, choices=range(1, 7), default=3, help="[3]")
    parser.add_json()
    parser.add_command_settings()


def run(args: Namespace, context: Context) -> None:
    from trainloom.recipes.asr.config import AsrConfig
    from trainloom.recipes.asr.language_model import build_model, local_path
    from trainloom.text.arpa import is_arpa, write_arpa

    # An earlier ARPA file in a folder of texts is not among them.
    rebuilt = args.out.is_file() and is_arpa(args.out)
    paths = list(map(local_path, args.text))
    texts = [path for path in paths if not (rebuilt and path.is_dir())]
    outputs = outputs_of(args, context.terminal, *texts)
    outputs.check_file(args.out)
    config = settings.override(AsrConfig(), args.flags)
    model = build_model(paths, args.order, config.text, config.corpus, context.terminal)
    with outputs.staged(args.out) as draft:
        write_arpa(model, draft)
    counts = [len(level.word) for level in model.levels]
    sizes = ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(counts, 1))
    print_result(args.json, {"path": str(args.out), "ngrams": counts}, f"{args.out} has {sizes}")


COMMAND = Command(
    "Build a word n-gram model for --decode.lm.", add_arguments, run, needs_torch=False
)
