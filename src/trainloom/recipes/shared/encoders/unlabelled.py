"""The texts of a file, for `predict`."""

from pathlib import Path
from typing import NamedTuple

from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError
from trainloom.recipes.shared.encoders.tables import SUFFIXES, TEXT_COLUMNS, cell_text, read_tables
from trainloom.text.decoding import inner_suffix, stream_lines
from trainloom.text.documents import ENCODING_FLAG
from trainloom.text.table import column_name

FLAG = "--corpus.text-column"


class Text(NamedTuple):
    text: str
    cells: dict[str, str]  # its row's other cells, such as an id


def read_texts(
    path: Path, column: str | None, encoding: str | None, reporter: Reporter
) -> list[Text]:
    """A table's column of text, or the lines of any other file."""
    if (suffix := inner_suffix(path)) in (".conll", ".conllu", ".docx", ".pdf"):
        raise TrainloomError(
            f"{path} is not plain text or a table. Save it with a text on each line."
        )
    if suffix not in (*SUFFIXES, ".xls"):
        return [
            Text(line, {}) for line in stream_lines(path, encoding, ENCODING_FLAG) if line.strip()
        ]
    texts = []
    known = {*TEXT_COLUMNS, *([column_name(column)] if column and not column.isdecimal() else [])}
    for table in read_tables(path, known, encoding):
        only = table.columns if len(table.columns) == 1 else []
        if not (name := table.column(column, (*TEXT_COLUMNS, *only), FLAG)):
            raise TrainloomError(
                f"{table.path} has no column named text. Give {FLAG} one of: {table}."
            )
        if not table.has_header:
            reporter.warn(
                f"Taking the first row of {table.path} for a text. If not, name it with {FLAG}."
            )
        for skipped in table.skipped:
            reporter.warn(f"Skipped {skipped.where}: {skipped.why}")
        for where, fields in table.rows:
            if text := cell_text(fields.get(name)):
                texts.append(
                    Text(text, {x: cell_text(fields.get(x)) for x in table.columns if x != name})
                )
            else:
                reporter.warn(f"Skipped {where}: it has no text.")
    return texts
