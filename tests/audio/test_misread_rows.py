import docx
import numpy as np
import pytest
import soundfile

from tests.audio.annotated import eaf, grid, segments, srt
from tests.support import RecordingReporter, make, read_corpus
from trainloom import TrainloomError


@pytest.fixture
def folder(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000 * 9), 8000)
    return tmp_path


@pytest.mark.parametrize("column", ["transcript", "transcript_path"])
def test_a_word_file_is_read_and_subtitles_are_skipped(folder, column):
    document = docx.Document()
    document.add_paragraph("one")
    document.add_paragraph("two")
    document.save(folder / "a.docx")
    rows = f"audio,{column}\na.wav,a.docx\na.wav,t/a.srt\na.wav,t/b.docx\n"
    make(folder, {"metadata.csv": rows, "t/a.srt": srt((1, 2, "one")), "t/b.docx": "cut"})
    (clip,), (subtitles, damaged) = read_corpus(folder)
    assert clip.text == "one two"
    assert "is not a .txt or .docx" in subtitles.why
    assert "damaged" in damaged.why


@pytest.mark.parametrize(
    ("names", "cells", "span"),
    [
        ("start,length", "1,1.5", (1, 1.5)),
        ("start,end,length", "1,2.5,40", (1, 1.5)),
        ("from,to", "1,2.5", (1, 1.5)),
        ("Time In,Time Out", "0:00:01.0,0:00:02.5", (1, 1.5)),
        ("from,to", "en,de", (0, None)),
        ("from,length", "1,2", (0, None)),
        ("offset", "1", (1, None)),
    ],
)
def test_names_of_times(folder, names, cells, span):
    make(folder, {"metadata.csv": f"file,{names},text\na.wav,{cells},one\n"})
    assert segments(folder) == [(*span, "one", "")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", "file,start,text\na.wav,0:01,a\na.wav,0:04,b", "m.csv:2: .*no ends"),
        ("m.csv", "file,inicio,fin,text\na.wav,1,2,a\na.wav,3,4,b", "inicio, fin.*start and end"),
        (
            "m.jsonl",
            '{"audio":"a.wav","t0":1,"text":"a"}\n{"audio":"a.wav","t0":3,"text":"b"}',
            "not read: t0",
        ),
    ],
)
def test_rows_that_would_all_run_to_the_end_are_refused(folder, name, content, message):
    make(folder, {name: content})
    with pytest.raises(TrainloomError, match=message):
        read_corpus(folder / name)


def test_a_few_rows_without_an_end_are_skipped(folder):
    rows = "file,start,end,text\na.wav,0,1,a\na.wav,1,2,b\na.wav,2,,c\na.wav,3,,d\n"
    make(folder, {"metadata.csv": rows})
    clips, skipped = read_corpus(folder)
    assert ([clip.text for clip in clips], len(skipped)) == (["a", "b"], 2)


def test_two_transcripts_of_a_recording_may_have_ids(folder):
    make(folder, {"metadata.csv": "id,file,size,text\n1,a.wav,9,10\n2,a.wav,9,11\n"})
    assert segments(folder) == [(0, None, "10", ""), (0, None, "11", "")]


def test_pauses_and_trigraphs_in_a_textgrid(folder):
    texts = ["sil", "a b", "sp", "spn", r"\sh\swp"]
    make(folder, {"a.TextGrid": grid({"text": [(n, n + 1, t) for n, t in enumerate(texts)]})})
    (clip,), (skipped,) = read_corpus(folder)
    assert (clip.start, clip.text, "Convert to Unicode" in skipped.why) == (1, "a b", True)


def test_segments_ignored_in_saymore_are_counted(folder):
    make(folder, {"a.eaf": eaf({"Transcription": [(0, 1, "%ignore%"), (1, 2, "a")]})})
    assert segments(folder, reporter=(reporter := RecordingReporter())) == [(1, 1, "a", "")]
    assert "Left out 1 annotation marked as holding no words: %ignore%" in reporter.text


@pytest.mark.parametrize(("line", "text"), [("0 46797 A b", "A b"), ("0 1234 a", "0 1234 a")])
def test_timit_sample_numbers_are_not_words(folder, line, text):
    make(folder, {"a.txt": line})
    assert segments(folder) == [(0, None, text, "")]


def test_whisper_table(folder):
    make(folder, {"a.tsv": "start\tend\ttext\r\n0\t2000\ta b\r\n2000\t4500\tc\r\n"})
    assert segments(folder) == [(0, 2, "a b", ""), (2, 2.5, "c", "")]
