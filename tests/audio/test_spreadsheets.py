import datetime
import zipfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.support import RecordingReporter, make, read_corpus
from trainloom import TrainloomError, limits

HEADER = ["file_name", "text"]
ODF = "urn:oasis:names:tc:opendocument:xmlns"


def write_xlsx(path, sheets, edit=lambda workbook: None):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    edit(workbook)
    workbook.save(path)
    return path


def write_ods(path, *rows):
    spaces = " ".join(f'xmlns:{name}="{ODF}:{name}:1.0"' for name in ("office", "table", "text"))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces} xmlns:calcext="urn:calcext"><office:body>'
            f'<office:spreadsheet><table:table table:name="clips">{"".join(rows)}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def ods_row(*cells, repeats=1):
    body = "".join(cell if cell.startswith("<table") else ods_cell(cell) for cell in cells)
    return f'<table:table-row table:number-rows-repeated="{repeats}">{body}</table:table-row>'


def ods_cell(text, attributes='office:value-type="string"'):
    return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"


def test_titles_ids_times_merges_and_errors(tmp_path):
    make(tmp_path, {"wavs/007.wav": b""})
    rows = [
        ["Field trip"],
        [],
        ["File", "Text", "Speaker", "Start", "End"],
        [7, 42, 3, datetime.time(0, 0, 1, 500_000), datetime.timedelta(seconds=2.25), "noisy"],
        [7, 'a\t"b"\nc', None, 3, 4.5],
        [7, "d", 3, "#REF!", 6],
        [7, "=A1", 3, 6, 7],
        [7, datetime.date(2024, 1, 2), 3, 7, 8],
    ]
    write_xlsx(tmp_path / "trip.xlsx", {"s": rows}, lambda book: book["s"].merge_cells("C4:C5"))
    clips, skipped = read_corpus(tmp_path, reporter=(listener := RecordingReporter()))
    assert [(Path(c.audio).name, c.text, c.speaker, c.start, c.seconds) for c in clips] == [
        ("007.wav", "42", "3", 1.5, 0.75),
        ("007.wav", 'a\t"b"\nc', "3", 3, 1.5),
    ]
    assert [skip.where[-7:] for skip in skipped] == [".xlsx:6", ".xlsx:7", ".xlsx:8"]
    causes = ["#REF!", "#UNCALCULATED!", "#DATE(2024-01-02)"]
    assert all(cause in skip.why for cause, skip in zip(causes, skipped, strict=True))
    assert "not used: column 6." in listener.text


def test_sheets_are_splits_or_are_named_as_left_out(tmp_path):
    sheets = {
        "Remarks": [["a.wav", "too quiet"]],
        "Train": [HEADER, ["a.wav", "one"]],
        "Test": [HEADER, ["b.wav", "two"]],
        "Old": [HEADER, ["c.wav", "three"]],
    }
    path = write_xlsx(
        tmp_path / "all.xlsx", sheets, lambda book: setattr(book["Old"], "sheet_state", "hidden")
    )
    (train,), _ = read_corpus(path, reporter=(listener := RecordingReporter()))
    (test,), _ = read_corpus(path, "test")
    assert (train.text, test.text, test.row) == ("one", "two", f"{path}[Test]:2")
    assert "Remarks, Old." in listener.text


@seed(1)
@settings(max_examples=20, deadline=None)
@given(texts=st.lists(st.text('aя ,;"\t|\n', max_size=9), min_size=1, max_size=4))
def test_any_text_survives_a_workbook(tmp_path_factory, texts):
    rows = [HEADER, *([f"{number}.wav", text] for number, text in enumerate(texts))]
    clips, _ = read_corpus(write_xlsx(tmp_path_factory.mktemp("book") / "a.xlsx", {"s": rows}))
    assert [clip.text.strip() for clip in clips] == [text.strip() for text in texts]


def test_ods_with_the_empty_rows_and_columns_that_libreoffice_writes(tmp_path):
    rest = '<table:table-cell table:number-columns-repeated="16380"/>'
    time = ods_cell("", 'office:value-type="time" office:time-value="PT00H01M02.5S"')
    error = ods_cell(
        "#N/A", 'office:value-type="string" office:string-value="" calcext:value-type="error"'
    )
    rows = [ods_row(*HEADER, "start", rest), ods_row("a.wav", "one", time, rest)]
    rows += [ods_row("a.wav", "two", error), ods_row(rest, repeats=1_048_000)]
    (clip,), (skipped,) = read_corpus(write_ods(tmp_path / "a.ods", *rows))
    assert (clip.text, clip.start, "'#N/A' is not a time" in skipped.why) == ("one", 62.5, True)


def test_a_workbook_over_a_limit_is_refused_before_it_is_loaded(tmp_path, monkeypatch):
    far = write_xlsx(
        tmp_path / "far.xlsx", {"s": [HEADER]}, lambda book: book["s"].cell(1_048_576, 16_384, "x")
    )
    repeated = write_ods(tmp_path / "rows.ods", ods_row("a.wav", "one", repeats=10**12))
    spaces = write_ods(tmp_path / "text.ods", ods_row("a.wav", f'<text:s text:c="{10**12}"/>'))
    for path, limit in {far: "000 cells", repeated: "000 cells", spaces: "256 MiB"}.items():
        with pytest.raises(TrainloomError, match=f"over the limit of .*{limit}"):
            read_corpus(path)
    monkeypatch.setattr(limits, "MAX_UNZIPPED_BYTES", 100)
    with pytest.raises(TrainloomError, match="unzipped size is over the limit"):
        read_corpus(far)


def test_a_damaged_workbook_is_refused_and_an_unrelated_one_is_ignored(tmp_path):
    make(tmp_path, {"budget.xlsx": b"not a zip", "a.csv": "path,text\na.wav,one\n"})
    write_xlsx(tmp_path / "speakers.xlsx", {"s": [["name", "age"], ["ann", 30]]})
    assert [clip.text for clip in read_corpus(tmp_path)[0]] == ["one"]
    for path in (tmp_path / "budget.xlsx", write_ods(tmp_path / "cut.ods", "<table:table-row>")):
        with pytest.raises(TrainloomError, match="is damaged"):
            read_corpus(path)


@pytest.mark.parametrize("other", ["metadata.csv", "a.txt"])
def test_a_workbook_beside_other_transcripts_is_named_and_not_read(other, tmp_path):
    book = openpyxl.Workbook()
    for row in (["file_name", "text"], ["a.wav", "from the workbook"]):
        book.active.append(row)
    book.save(tmp_path / "metadata.xlsx")
    texts = {"metadata.csv": "file_name,text\na.wav,plain", "a.txt": "plain"}
    make(tmp_path, {"a.wav": "", other: texts[other]})
    clips, _ = read_corpus(tmp_path, reporter=(listener := RecordingReporter()))
    assert [clip.text for clip in clips] == ["plain"]
    assert "metadata.xlsx: not read" in listener.text
