"""`trainloom predict`."""

from __future__ import annotations

import os
import re
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainloom.cli.arguments import SCORING_SETTINGS, Parser
from trainloom.cli.command import Command, Context
from trainloom.cli.inputs import outputs_of
from trainloom.errors import TrainloomError, pluralize
from trainloom.recipes.spec import PREDICTING
from trainloom.storage.files import to_json
from trainloom.terminal import print_result

if TYPE_CHECKING:
    from trainloom.recipes.shared.encoders.unlabelled import Text

_FILE_NAME = re.compile(r"\.(txt|[ct]sv|jsonl?|parquet|xlsx?|ods|conllu?|gz|zst)$", re.IGNORECASE)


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
    if not (texts := [text for word in args.texts for text in _texts(word, args, context)]):
        raise TrainloomError(f"{args.texts[0]} has no text. Give another file.")
    predictor = load_model(args.model, args.flags, terminal, PREDICTING).predictor(terminal)
    predictions = predictor.predict([text for text, _ in texts])
    records = [_beside(text, x) for text, x in zip(texts, predictions, strict=True)]
    tables = list(map(predictor.table, predictions))
    if not args.out:
        blocks = ["\n".join("\t".join(map(str, row.values())) for row in rows) for rows in tables]
        separator = "\n\n" if "tag" in tables[0][0] else "\n"
        print_result(args.json, {"predictions": records}, separator.join(blocks))
        return
    if args.out.suffix.lower() == ".csv":
        rows = [_beside(text, row) for text, own in zip(texts, tables, strict=True) for row in own]
        header = list(dict.fromkeys(name for row in rows for name in row))
        outputs.write(
            args.out, to_csv([header, *([row.get(x, "") for x in header] for row in rows)])
        )
    else:
        outputs.write(args.out, "".join(to_json(record) + "\n" for record in records).encode())
    summary = f"Wrote {pluralize(len(texts), 'prediction')} to {args.out}"
    print_result(args.json, {"path": str(args.out)}, summary)


def _beside(text: Text, prediction: Mapping[str, Any]) -> dict[str, Any]:
    """A prediction after its text's row. A cell whose name is taken gets another."""
    taken = {"text", *prediction}
    cells = {f"given_{name}" if name in taken else name: x for name, x in text.cells.items()}
    return {**cells, "text": text.text, **prediction}


def _texts(word: str, args: Namespace, context: Context) -> list[Text]:
    from trainloom.recipes.shared.encoders.unlabelled import Text, read_texts
    from trainloom.text.decoding import decode_lines
    from trainloom.text.documents import ENCODING_FLAG

    if word == "-":
        lines = decode_lines(sys.stdin.buffer.read(), "stdin", args.encoding, ENCODING_FLAG)
        return [Text(line, {}) for line in lines if line.strip()]
    if os.path.isfile(word):
        return read_texts(Path(word), args.column, args.encoding, context.terminal)
    if os.path.isdir(word) or (_FILE_NAME.search(word) and "://" not in word):
        problem = "is a folder" if os.path.isdir(word) else "does not exist"
        raise TrainloomError(f"{word} {problem}. Give a file, or if it is a text, pipe it to -.")
    return [Text(word, {})]


COMMAND = Command("Label, tag or embed texts.", add_arguments, run)
