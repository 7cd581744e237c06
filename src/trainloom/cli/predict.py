"""`trainloom predict`."""

import os
import re
import sys
from argparse import Namespace
from pathlib import Path

from trainloom.cli.arguments import SCORING_SETTINGS, Parser
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.errors import TrainloomError, pluralize
from trainloom.recipes.spec import PREDICTING
from trainloom.storage.files import to_json
from trainloom.terminal import print_result

_FILE_NAME = re.compile(r"\S+\.(txt|[ct]sv|jsonl?|parquet|xlsx|ods|conllu?)", re.IGNORECASE)


def add_arguments(parser: Parser) -> None:
    parser.add_model()
    add = parser.add_argument
    add("texts", metavar="TEXT", nargs="+", help="or a table, a file with a text a line, or -")
    add("--out", metavar="FILE", type=Path, help="a .csv or .jsonl, with the texts")
    add("--corpus.text-column", metavar="NAME", dest="column", help="a table's, if not text")
    add("--corpus.encoding", metavar="NAME", dest="encoding", help="a file's, if not Unicode")
    parser.add_json()
    parser.add_command_settings(SCORING_SETTINGS)


def run(args: Namespace, context: Context) -> None:
    from trainloom.recipes.loading import load_model
    from trainloom.text.table import to_csv

    terminal = context.terminal
    outputs = outputs_of(args, terminal, *filter(os.path.isfile, args.texts))
    if args.out:
        if args.out.suffix.lower() not in (".csv", ".jsonl"):
            raise TrainloomError(f"--out {args.out} must end in .csv or .jsonl.")
        outputs.check_file(args.out)
    texts = [text for word in args.texts for text in _texts(word, args, context)]
    if not texts:
        raise TrainloomError(f"{args.texts[0]} has no text. Give another file.")
    predictor = load_model(args.model, args.flags, terminal, PREDICTING).predictor(terminal)
    predictions = predictor.predict(texts)
    records = [{"text": text, **x} for text, x in zip(texts, predictions, strict=True)]
    tables = list(map(predictor.table, predictions))
    if not args.out:
        blocks = ["\n".join("\t".join(map(str, row.values())) for row in rows) for rows in tables]
        separator = "\n\n" if "tag" in tables[0][0] else "\n"
        print_result(args.json, {"predictions": records}, separator.join(blocks))
        return
    if args.out.suffix.lower() == ".csv":
        rows = [
            [text, *row.values()] for text, own in zip(texts, tables, strict=True) for row in own
        ]
        outputs.write(args.out, to_csv([["text", *tables[0][0]], *rows]))
    else:
        outputs.write(args.out, "".join(to_json(record) + "\n" for record in records).encode())
    summary = f"Wrote {pluralize(len(texts), 'prediction')} to {args.out}"
    print_result(args.json, {"path": str(args.out)}, summary)


def _texts(word: str, args: Namespace, context: Context) -> list[str]:
    from trainloom.recipes.shared.encoders.tables import read_texts
    from trainloom.text.decoding import decode_lines
    from trainloom.text.documents import ENCODING_FLAG

    if word == "-":
        lines = decode_lines(sys.stdin.buffer.read(), "stdin", args.encoding, ENCODING_FLAG)
        return list(filter(str.strip, lines))
    if os.path.isfile(word):
        return read_texts(Path(word), args.column, args.encoding, context.terminal)
    if _FILE_NAME.fullmatch(word) and "://" not in word:
        raise TrainloomError(f"{word} does not exist. Check the path.")
    return [word]


COMMAND = Command("Label, tag or embed texts.", add_arguments, run)
