import csv
import io
import json
import zipfile

import docx
import numpy as np
import pytest
from docx.oxml.ns import nsdecls
from docx.oxml.parser import parse_xml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import RecordingReporter, make
from trainloom import TrainloomError, limits
from trainloom.audio.corpus.clip import BadRow
from trainloom.engine.data.examples import Split
from trainloom.recipes.rwkv_tts.token_files import parse_tokens
from trainloom.text.documents import DocumentsConfig, list_files
from trainloom.text.store import Documents, without_duplicates
from trainloom.text.text_tables import read_table


def read(folder, files, **config):
    documents = Documents(
        list_files(make(folder, files)), DocumentsConfig(**config), RecordingReporter()
    )
    return [bytes(documents[index]).decode().strip() for index in range(len(documents))], documents


@pytest.mark.parametrize(
    ("content", "unused"),
    [
        ('id,Text\n1,"Да, нет."\n2,"One.\n\nSay ""two""."\n', ["id"]),
        ('News;;\n\ntext;label;\nДа, нет.;a;\n;;\ntext;label;\n"One.\nSay ""two"".";b;', ["label"]),
        ('url\tcontent\r\nx\tДа, нет.\r\ny\t"One.\r\nSay ""two""."', ["url"]),
        ('text\nДа, нет.\n"One.\nSay ""two""."', []),
    ],
)
def test_a_table_gives_its_text_column(tmp_path, content, unused):
    texts, documents = read(tmp_path, {"a.csv": content.encode()})
    assert texts == ["Да, нет.", 'One.\nSay "two".']
    assert (documents.unused_columns, documents.skipped) == (unused, [])


def test_stray_quotes_swallow_no_row(tmp_path):
    texts = ['"Go," he said.', '"Open', "plain", 'closed"', '"Never closed', "last"]
    content = "".join(f"{number}\t{text}\n" for number, text in enumerate(texts, 10))
    assert read(tmp_path, {"a.tsv": content}, text_column="2")[0] == texts


def test_ragged_rows_and_a_missing_column_are_reported(tmp_path):
    files = {"a.csv": "id,text\n1,well, two\n2,Fine.\n3\n", "b.csv": "id,tweet\n1,Hi."}
    texts, documents = read(tmp_path, files)
    assert texts == ["Fine."]
    assert [skip.where[-7:] for skip in documents.skipped] == ["a.csv:2", "a.csv:4", "b.csv:1"]
    assert "--corpus.text-column: id, tweet" in documents.skipped[2].why


@settings(derandomize=True, deadline=None)
@given(
    texts=st.lists(st.text('aя,;"\n', min_size=1).filter(str.strip)),
    delimiter=st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, texts, delimiter):
    rows = [[str(number), text] for number, text in enumerate(texts)]
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["id", "text"], *rows])
    assert [cells for _, cells in read_table(path, ["text"], None, "").rows] == rows


PAGE = """<!DOCTYPE html><html><head><meta charset="windows-1251"><title>Site</title>
<style>p {}</style><script>let a = "<p>no</p>"</script></head><body>
<nav><ul><li>Home<li>About</ul></nav><div role="navigation">Menu</div><!-- note -->
<h1>Глава</h1><p>One <b>bo</b>ld &amp;
  wrapped.<p hidden>No.<p>Two<br>lines.<table><tr><td>a<td>b</table><pre>x
y</pre></body></html>After."""


@pytest.mark.parametrize("codec", ["cp1251", "utf-8", "utf-16"])
def test_a_page_gives_its_visible_blocks(tmp_path, codec):
    texts, _ = read(tmp_path, {"a.html": PAGE.encode(codec)})
    assert texts == ["Глава\nOne bold & wrapped.\nTwo\nlines.\na\nb\nx\ny\nAfter."]


def test_odd_pages(tmp_path):
    files = {
        "a.htm": b'<meta http-equiv=content-type content="text/html; charset=ISO-8859-1">\x93a\x94',
        "b.html": "<font><div>" * 3000 + "Deep.",
        "c.html": "",
        "d.xhtml": '<?xml version="1.0" encoding="utf-8"?><html><script src="a"/><p>Да.</p></html>',
    }
    texts, documents = read(tmp_path, files)
    assert texts == ["“a”", "Deep.", "Да."]
    assert "no text" in documents.skipped[0].why


def word_file():
    document = docx.Document()
    paragraph = document.add_paragraph("Сайн ")
    for change, run in (("ins", "<w:t>байна.</w:t>"), ("del", "<w:delText>no</w:delText>")):
        markup = f"<w:{change} {nsdecls('w')}><w:r>{run}</w:r></w:{change}>"
        paragraph._p.append(parse_xml(markup))
    table = document.add_table(1, 2)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Merged."
    document.add_paragraph("Two\nlines.")
    document.save(buffer := io.BytesIO())
    return buffer.getvalue()


def test_a_word_file_gives_its_paragraphs_and_tables(tmp_path):
    texts, documents = read(tmp_path, {"a.docx": word_file(), "b.docx": word_file()[:-99]})
    assert texts == ["Сайн байна.\nMerged.\nTwo\nlines."]
    assert "damaged" in documents.skipped[0].why


def test_limits_of_a_word_file(tmp_path, monkeypatch):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>')
    with pytest.raises(TrainloomError, match="XML entities"):
        read(tmp_path, {"a.docx": buffer.getvalue()})
    monkeypatch.setattr(limits, "MAX_UNZIPPED_BYTES", 10)
    with pytest.raises(TrainloomError, match="unzipped size is over the limit"):
        read(tmp_path, {})


def test_stored_runs_still_skip_a_json_array(tmp_path):
    assert read(tmp_path, {"a.json": json.dumps([{"text": "a"}])}, formatted=False)[0] == []


def test_only_the_first_copy_is_kept(tmp_path):
    _, documents = read(tmp_path, {"a.txt": "a\nb\na\nc\nb\nc"})
    split = without_duplicates(Split([documents], np.arange(6) > 0))
    assert [split.name(index)[-1] for index in range(len(split))] == ["2", "3", "4"]


@pytest.mark.parametrize("form", [list, str, lambda tokens: [tokens]])
def test_the_limit_on_a_row_of_tokens(form):
    assert len(parse_tokens(form([1] * limits.MAX_ROW_TOKENS), 8)) == limits.MAX_ROW_TOKENS
    with pytest.raises(BadRow, match="over the limit of 100,000 tokens"):
        parse_tokens(form([1] * (limits.MAX_ROW_TOKENS + 1)), 8)
