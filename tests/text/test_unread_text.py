"""What a corpus holds that is not its text: runs, models and Word's hidden text."""

import docx
from docx.enum.style import WD_STYLE_TYPE

from tests.support import make
from trainloom.text.documents import list_files
from trainloom.text.word_files import read_docx


def test_runs_and_models_inside_a_corpus_are_left_out(tmp_path):
    texts = {"a.txt": "a", "talks/config.json": "{}", "talks/run.json": '{"text": "b"}'}
    run = {"run/run.json": '{"format": 1}', "run/report.html": "c", "run/samples/a.txt": "d"}
    model = {f"x/model/{name}": "{}" for name in ("config.json", "a.safetensors", "README.md")}
    left_out = []
    paths = list_files(make(tmp_path, texts | run | model), left_out.append)
    assert paths == [tmp_path / name for name in texts]
    assert left_out == [tmp_path / "run", tmp_path / "x/model"]
    assert len(list_files(tmp_path / "run")) == 3


def test_hidden_text_of_a_word_file_is_not_read(tmp_path):
    document = docx.Document()
    document.styles.add_style("Aside", WD_STYLE_TYPE.CHARACTER).font.hidden = True
    note = document.styles.add_style("Note", WD_STYLE_TYPE.PARAGRAPH)
    note.font.hidden = True
    document.styles.add_style("Answer", WD_STYLE_TYPE.PARAGRAPH).base_style = note
    paragraph = document.add_paragraph("One ")
    paragraph.add_run("hidden ").font.hidden = True
    paragraph.add_run("by its style ", "Aside")
    paragraph.add_run("two.").font.hidden = False
    document.add_paragraph("By its base style.", "Answer").add_run("Three.").font.hidden = False
    document.save(tmp_path / "a.docx")
    assert read_docx(tmp_path / "a.docx") == ["One two.", "Three."]
