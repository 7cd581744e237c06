import numpy as np
import pytest
import soundfile
from hypothesis import given, seed
from hypothesis import strategies as st

from tests.support import RecordingReporter, make, read_corpus
from trainloom import TrainloomError
from trainloom.audio.corpus.clip import BadRow, as_seconds


@pytest.fixture
def read(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.zeros(8000 * 4), 8000)
    make(tmp_path, {f"wav/c{number}.wav": b"" for number in range(4)})

    def read_listing(content, **config):
        make(tmp_path, {"metadata.csv": content})
        clips, skipped = read_corpus(tmp_path, reporter=(listener := RecordingReporter()), **config)
        return clips, skipped, listener.text

    return read_listing


def spans(clips):
    return [(clip.start, round(clip.seconds, 6)) for clip in clips]


@seed(1)
@given(millis=st.integers(0, 10**9), mark=st.sampled_from(".,"))
def test_a_clock_time_equals_its_seconds_exactly(millis, mark):
    whole, fraction = millis // 1000, f"{mark}{millis % 1000:03}"
    forms = [
        f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}",
        f"{whole // 60}:{whole % 60:02}",
        f"{whole:,}".replace(",", "." if mark == "," else ","),
        f"{whole:,}".replace(",", "\xa0"),
    ]
    assert {as_seconds(form + fraction, "start") for form in forms} == {millis / 1000}


@pytest.mark.parametrize("value", ["1:75", "1:61:00", "0:00:01:12", "-1", "nan", "1.2.3", "", None])
def test_what_is_not_a_time_is_refused(value):
    with pytest.raises(BadRow, match="is not a time"):
        as_seconds(value, "start")


@pytest.mark.parametrize(
    ("names", "cells", "unit"),
    [
        ("start,end", "0:00:00.500,00:01.25", None),
        ("Start Time,End Time", '"0,5","1,25"', None),
        ("start_sec,end_sec", "0.5,1.25", None),
        ("Begin (ms),Stop (ms)", "500,1250", None),
        ("startMs,durationMs", "500,750", None),
        ("start_sample,end_sample", "4000,10000", None),
        ("onset,offset", "0.5,1.25", None),
        ("start,end", "500,1250", "milliseconds"),
        ("begin,stop", "4000,10000", "samples"),
        ("start_s,end_s", "0.5,1.25", "samples"),
    ],
)
def test_times_in_any_unit(read, names, cells, unit):
    clips, skipped, notes = read(f"file_name,{names},үг\nlong.wav,{cells},a\n", time_unit=unit)
    assert (spans(clips), clips[0].text, skipped, notes) == ([(0.5, 0.75)], "a", [], "")


def test_numbers_that_cannot_be_seconds_are_not_guessed(read):
    header = "file_name,text,start,end\n"
    with pytest.raises(TrainloomError, match=r"metadata\.csv:2: .*--corpus\.time-unit"):
        read(header + "long.wav,a,0,900\nlong.wav,b,1000,2000\n")
    clips, (typo,), _ = read(header + "long.wav,a,0,1\nlong.wav,b,1,2000\n")
    assert (spans(clips), typo.where[-2:]) == ([(0, 1)], ":3")
    rows = 'long.wav,a,"1,000","2,000"\nlong.wav,b,1.000,2.000\n'
    _, skipped, _ = read(header + rows, time_unit="milliseconds")
    assert ["ambiguous" in skipped[0].why, "under 0.01 s" in skipped[1].why] == [True, True]


def test_times_without_a_header_and_a_missing_time(read):
    clips, _, notes = read("long.wav\t0.5\t1\ta\nlong.wav\t2\t3\tb\n")
    assert (spans(clips), "start is taken from column 2" in notes) == ([(0.5, 0.5), (2, 1)], True)
    assert "no start or no end at line 2" in read("path,text,start,end\nlong.wav,a,,1\n")[2]


def test_a_clip_that_is_cut_already_stays_whole(read):
    (clip,), _, _ = read("file_name,text,start_ms,end_ms\nlong.wav,a,61000,65000\n")
    assert (clip.start, clip.seconds) == (0, None)


def test_speechbrain(read, tmp_path):
    clips, skipped, notes = read(
        "ID,duration,wav,start,stop,spk_id,wrd,lang\n"
        "a,4.0,$data_root/long.wav,4000,10000,ann,ONE,en\n"
        "b,0.75,{data_root}/long.wav,2.5,3.25,bo,TWO,en\n"
    )
    assert (spans(clips), skipped) == ([(0.5, 0.75), (2.5, 0.75)], [])
    assert [(clip.speaker, clip.text) for clip in clips] == [("ann", "ONE"), ("bo", "TWO")]
    assert {clip.audio for clip in clips} == {str(tmp_path / "long.wav")}
    assert "not used: id, lang." in notes


@pytest.mark.parametrize(
    "header", ["", "wav,label\n", "wav,path\n", "audio,text\n", "Дуу,Бичвэр\n"]
)
def test_a_column_of_transcript_paths(read, tmp_path, header):
    make(tmp_path, {"txt/0.txt": "one\ntwo", "txt/1.txt": "three"})
    clips, (skipped,), _ = read(header + "".join(f"c{n}.wav,txt\\{n}.txt\n" for n in range(3)))
    assert [clip.text for clip in clips] == ["one two", "three"]
    assert "2.txt does not exist" in skipped.why


def test_a_sentence_may_end_in_a_file_name(read):
    assert read("path,text\nc0.wav,open notes.txt\n")[0][0].text == "open notes.txt"


@pytest.mark.parametrize(
    ("rows", "speakers", "texts"),
    [
        ("george|one;theo|two;george|two", ["george", "theo", "george"], ["one", "two", "two"]),
        ("0|a b;1|c d;0|e f", ["0", "1", "0"], ["a b", "c d", "e f"]),
        ("mira|a b;oskar|c d", ["mira", "oskar"], ["a b", "c d"]),
        ("In 2|In two;No|No;No|No", ["", "", ""], ["In two", "No", "No"]),
        ("1.5|a b;1.5|c d", ["", ""], ["a b", "c d"]),
        ("go on|ann;go on|bo;stop it|bo", ["", "", ""], ["go on", "go on", "stop it"]),
    ],
)
def test_piper_against_other_listings_with_bars(read, rows, speakers, texts):
    clips, _, _ = read("".join(f"c{n}|{row}\n" for n, row in enumerate(rows.split(";"))))
    assert ([clip.speaker for clip in clips], [clip.text for clip in clips]) == (speakers, texts)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("path,text,speaker\nc0.wav,a,ann\nc1.wav,well, two\n", "rest of the text"),
        ("path\ttext\nc0.wav\ta\nc1.wav\tb\tann\n", "3 cells for 2 columns"),
        ("path,start,end,text\nc0.wav,1,2,a\nc1.wav,0,5,1,25,b\n", "decimal commas"),
    ],
)
def test_a_row_with_too_many_cells_is_named(read, content, cause):
    clips, (skipped,), _ = read(content)
    assert ([clip.text for clip in clips], skipped.where[-2:]) == (["a"], ":3")
    assert cause in skipped.why


def test_stray_commas_and_spaces_that_do_no_harm(read):
    clips, _, notes = read("path,text\nc0.wav,well, two\n```\n")
    assert ([clip.text for clip in clips], "at line 2" in notes) == (["well, two"], True)
    clips, _, _ = read("path,text,speaker\nc0.wav,a,ann\nc1.wav,b, ann\n")
    assert [clip.speaker for clip in clips] == ["ann", "ann"]


def test_unused_columns_are_named(read):
    assert "not used: column 1, age." in read(",path,text,Age\n0,c0.wav,a,30\n")[2]
    assert "not used: column 2." in read("c0\ts1\tone\nc1\ts2\ttwo\n")[2]
    (clip,), _, notes = read("path,text,stop\nc0.wav,a,k\n")
    assert (clip.seconds, "not used: stop." in notes) == (None, True)
