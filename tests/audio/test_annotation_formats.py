"""Each annotation format, in the forms that its tools write."""

import contextlib
import csv
import io
import json
from pathlib import Path

import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid as praat
from pympi import Eaf

from tests.audio.annotated import eaf, grid, segments, srt
from tests.support import RecordingReporter, make, read_corpus
from trainloom import TrainloomError, limits
from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus.annotations import formats

TWO = [(0.5, 1.0, "one", ""), (2.0, 1.5, "two, three", "")]


def read(folder, name, content, **config):
    return segments(make(folder, {"talk.wav": b"", name: content}), **config)


def test_a_dependent_tier_takes_its_times_and_speaker_from_its_ancestors(tmp_path):
    document = Eaf()
    document.add_linguistic_type("note", "Symbolic_Association", False)
    document.add_tier("ref@A", part="Ana")
    document.add_annotation("ref@A", 500, 1500, "talk.001")
    document.add_tier("tx@A", "note", "ref@A")
    document.add_ref_annotation("tx@A", "ref@A", 700, "alli puncha")
    document.add_tier("ft@A", "note", "ref@A")
    document.add_ref_annotation("ft@A", "ref@A", 700, "good day")
    document.to_file(tmp_path / "talk.eaf")
    make(tmp_path, {"talk.wav": b""})
    assert segments(tmp_path) == [(0.5, 1.0, "alli puncha", "Ana")]
    assert segments(tmp_path, tier=("ft",)) == [(0.5, 1.0, "good day", "Ana")]


def test_subdivisions_without_times_are_joined_in_order(tmp_path):
    def annotation(tag, text, **attributes):
        pairs = " ".join(f'{name.upper()}="{value}"' for name, value in attributes.items())
        value = f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>"
        return f"<ANNOTATION><{tag}_ANNOTATION {pairs}>{value}</{tag}_ANNOTATION></ANNOTATION>"

    def aligned(text, start, end):
        slots = {"time_slot_ref1": start, "time_slot_ref2": end}
        return annotation("ALIGNABLE", text, annotation_id=text, **slots)

    second = annotation("REF", "y", annotation_id="y", annotation_ref="c", previous_annotation="x")
    first = annotation("REF", "x", annotation_id="x", annotation_ref="c")
    content = f"""<ANNOTATION_DOCUMENT><TIME_ORDER>
        <TIME_SLOT TIME_SLOT_ID="1" TIME_VALUE="0"/><TIME_SLOT TIME_SLOT_ID="2"/>
        <TIME_SLOT TIME_SLOT_ID="3" TIME_VALUE="900"/><TIME_SLOT TIME_SLOT_ID="5"/>
        <TIME_SLOT TIME_SLOT_ID="4" TIME_VALUE="2000"/></TIME_ORDER>
        <TIER TIER_ID="tx">{aligned("b", 2, 3)}{aligned("a", 1, 2)}{aligned("c", 3, 4)}
        {aligned("lost", 4, 5)}</TIER>
        <TIER TIER_ID="mb" PARENT_REF="tx">{second}{first}</TIER></ANNOTATION_DOCUMENT>"""
    clips, skipped = read_corpus(make(tmp_path, {"talk.eaf": content, "talk.wav": b""}))
    assert [(clip.start, clip.seconds, clip.text) for clip in clips] == [
        (0, 0.9, "a b"),
        (0.9, 1.1, "c"),
    ]
    assert [skip.where for skip in skipped] == [f"{tmp_path / 'talk.eaf'}, tier tx at 2.0 s"]
    assert segments(tmp_path, tier=("mb",)) == [(0.9, 1.1, "x y", "")]


@pytest.mark.parametrize(
    ("links", "files", "audio", "start"),
    [
        (['MEDIA_URL="file:///C:/field/My%20talk.WAV"'], ["my talk.wav"], "my talk.wav", 1),
        (['MEDIA_URL="D:\\old\\a.wav"'], ["wav/a.flac", "b.wav"], "wav/a.flac", 1),
        (['MEDIA_URL="file:///a.mov" TIME_ORIGIN="250"'], ["a.mov", "a.wav"], "a.wav", 1.25),
        (['MEDIA_URL="file:///renamed.wav"'], ["talk.wav", "b.wav"], "talk.wav", 1),
        (
            [
                'MEDIA_URL="cam.mp4" MIME_TYPE="video/mp4" TIME_ORIGIN="9000"',
                'MEDIA_URL="gone.wav" MIME_TYPE="audio/x-wav" TIME_ORIGIN="5"',
                'MEDIA_URL="mic.wav" MIME_TYPE="audio/x-wav" TIME_ORIGIN="2000"',
            ],
            ["cam.mp4", "mic.wav"],
            "mic.wav",
            3,
        ),
    ],
)
def test_an_elan_file_finds_its_media(tmp_path, links, files, audio, start):
    make(tmp_path, {"talk.eaf": eaf({"tx": [(1, 2, "a")]}, links), **dict.fromkeys(files, b"")})
    [clip], _ = read_corpus(tmp_path)
    assert (Path(clip.audio), clip.start, clip.seconds) == (tmp_path / audio, start, 1)


@pytest.mark.parametrize(
    "content",
    [
        "tx\t\t00:00:00.500\t0.5\t00:00:01.500\t1.5\t00:00:01.000\t1.0\tone\n"
        "tx\t\t00:00:02.000\t2.0\t00:00:03.500\t3.5\t00:00:01.500\t1.5\ttwo, three\n"
        "ft\t\t00:00:02.000\t2.0\t00:00:03.500\t3.5\t00:00:01.500\t1.5\tdos\n",
        '"#file:///x/talk.wav -- offset: 0, duration: 00:00:05.000 / 5.000 / 5000"\n\n'
        "tx\t500\t1500\tone\ntx\t2000\t3500\ttwo, three\n",
        "0.5\t1.5\t1.0\tone\n2.0\t3.5\t1.5\ttwo, three\n",
        '"tx","",0.5,1.0,"one"\n"tx","",2.0,1.5,"two, three"\n',
        'tx, 0.5, 1.5, one\ntx, 2.0, 3.5, "two, three"\n',
        "tx;0,5;1,5;one\ntx;2;3,5;two, three\n",
        "Begin Time - ss.msec,End Time - ss.msec,gloss,tx\n"
        '0.5,1.5,1,one\n2.0,3.0,2,"two, three"\n3.0,3.5,3,"two, three"\n',
        "Temps de départ - msec\tDurée - msec\ttx\tnotes\n"
        "500\t1000\tone\t\n1600\t100\t\tcough\n2000\t1500\ttwo, three\t\n",
    ],
)
def test_elan_exports(tmp_path, content):
    assert read(tmp_path, "talk.txt" if "\t" in content else "talk.csv", content) == TWO


def test_an_elan_export_of_several_files(tmp_path):
    rows = "tx\tAna\t0.5\t1.5\tone\ta.eaf\t/x/a.eaf\ntx\tBo\t0.5\t1.5\t2\tb.eaf\t/x/b.eaf\n"
    clips, _ = read_corpus(make(tmp_path, {"all.txt": rows, "a.wav": b"", "b.wav": b""}))
    assert [(Path(clip.audio).name, clip.text, clip.speaker) for clip in clips] == [
        ("a.wav", "one", "Ana"),
        ("b.wav", "2", "Bo"),
    ]


TEXTS = st.lists(st.text('aü日"!=[]1 .', min_size=1).map(lambda text: f"a{'_'.join(text.split())}"))


@given(TEXTS.filter(bool), st.sampled_from(["long_textgrid", "short_textgrid"]), st.booleans())
def test_textgrids_read_as_they_were_written(tmp_path_factory, texts, form, utf16):
    folder = make(tmp_path_factory.mktemp("grid"), {"talk.wav": b""})
    written = praat.Textgrid()
    intervals = [(2 * i, 2 * i + 1.5, text) for i, text in enumerate(texts)]
    written.addTier(praat.IntervalTier("Ana", intervals, 0, 2 * len(texts)))
    written.addTier(praat.PointTier("bell", [(1, "ding")], 0, 2 * len(texts)))
    written.save(str(path := folder / "talk.TextGrid"), form, True)
    if utf16:
        path.write_bytes(f"\ufeff{path.read_text(encoding='utf-8')}".encode("utf-16-be"))
    assert segments(folder) == [(start, 1.5, text, "Ana") for start, _, text in intervals]


def test_an_aligners_words_become_phrases(tmp_path):
    words = [("5e-05", 0.5, "a"), (0.5, 1, "b"), (1, 2, "sil"), (2, 3, "c")]
    content = grid({"Ana - words": words, "Ana - phones": [(0, 3, "AH0")]})
    assert read(tmp_path, "talk.TextGrid", content) == [
        (0.00005, 0.99995, "a b", "Ana"),
        (2, 1, "c", "Ana"),
    ]


@given(st.lists(st.text("aü日1,", min_size=1), min_size=1), st.sampled_from(["srt", "vtt"]))
def test_subtitles_read_as_they_were_written(tmp_path_factory, texts, suffix):
    written = pysubs2.SSAFile()
    for i, text in enumerate(texts):
        written.append(pysubs2.SSAEvent(2000 * i, 2000 * i + 1500, text=text))
    rows = read(tmp_path_factory.mktemp("cues"), f"talk.{suffix}", written.to_string(suffix))
    assert rows == [(2 * i, 1.5, text, "") for i, text in enumerate(texts)]


def test_webvtt_voices_names_and_comments(tmp_path):
    content = (
        "WEBVTT\n\nSTYLE\n::cue { color: red }\n\nintro\n00:00.500 --> 00:01.500 align:start\n"
        "<v.loud Ana Li>R&amp;D <i>is</i>\n<ruby>日<rt>ni</rt></ruby></v>\n\nNOTE check\nthis\n\n"
        "cue-2\n01:00:00.000 --> 01:00:01.000\n<v A>- yes\n<v B>- no\n"
    )
    assert read(tmp_path, "talk.en.vtt", content) == [
        (0.5, 1, "R&D is 日", "Ana Li"),
        (3600, 1, "yes no", ""),
    ]


def test_rolling_captions_are_read_once(tmp_path):
    content = (
        "WEBVTT\nKind: captions\n\n00:00.000 --> 00:01.990\n \na<00:00:00.500><c> b</c>\n\n"
        "00:01.990 --> 00:02.000\na b\n \n\n00:02.000 --> 00:03.000\n"
        "a b\nc<00:00:02.500><c> d</c>\n"
    )
    assert read(tmp_path, "talk.vtt", content) == [(0, 1.99, "a b", ""), (2, 1, "c d", "")]


def test_lingering_captions_and_speaker_labels(tmp_path):
    content = srt((0, 4, "Ana: a"), (2, 6, "Ana: {\\an8}b"), (4, 7, "Ana: c"))
    assert read(tmp_path, "talk.srt", content) == [
        (0, 2, "a", "Ana"),
        (2, 2, "b", "Ana"),
        (4, 3, "c", "Ana"),
    ]


def test_a_mistyped_cue_does_not_join_the_one_before(tmp_path):
    content = srt((0, 1, "a"), (2, 3, "b")).replace("00:00:03,000", "00:00:0x")
    clips, skipped = read_corpus(make(tmp_path, {"talk.srt": content, "talk.wav": b""}))
    assert [clip.text for clip in clips] == ["a"]
    assert skipped[0].where.endswith("talk.srt, cue 2")


@pytest.mark.parametrize(
    "content",
    [
        "1\n00:00:01,000 --> 00:00:02,000\n7\n\n2\n00:00:03,5 --> 00:00:04,50\nin\n1984",
        "1\n00:00:01,000 --> 00:00:02,000\n7\n2\n00:00:03,500 --> 00:00:04,500\nin\n1984\n\n3\n",
        "1\n\n00:00:01,000 --> 00:00:02,000\n\n7\n\n2\n\n00:00:03,500 --> 00:00:04,500\n\nin 1984",
        "0:00:01 -> 0:00:02\n7\n\n00:03,500 --> 00:04,500 X1:1\nin\n1984\n\n",
        "WEBVTT\n\n00:01.000 --> 00:02.000\n7\n\nNOTE 1:00:00.0 to 2:00:00.0\n\nlast\n"
        "00:03.50 --> 00:04.50\n<00:00:03.600>in <00:00:04.000>1984\n\nNOTE the end\n",
    ],
)
def test_numbers_and_times_are_told_from_a_cues_text(tmp_path, content):
    assert read(tmp_path, "talk.srt", content) == [(1, 1, "7", ""), (3.5, 1, "in 1984", "")]


@pytest.mark.parametrize("time", ["-00:00:02,000", "O0:00:02,000", "00:00:72,000", "100:00:02,000"])
def test_a_mistyped_start_is_not_read_in_part(tmp_path, time):
    content = srt((0, 1, "a"), (2, 3, "b")).replace("00:00:02,000", time)
    clips, [skip] = read_corpus(make(tmp_path, {"talk.srt": content, "talk.wav": b""}))
    assert ([clip.text for clip in clips], skip.why[:18]) == (["a"], "a time is mistyped")


def test_a_long_textgrid_keeps_signs_exponents_and_labels_in_a_text(tmp_path):
    text = 'item [2]: "a"!\nintervals [3]:\n xmin = 4'
    written = praat.Textgrid()
    written.addTier(praat.IntervalTier("tx", [(-2, -1, "early"), (5e-05, 1, text)], -2, 1))
    written.save(str(tmp_path / "talk.TextGrid"), "long_textgrid", False)
    [clip], [skip] = read_corpus(make(tmp_path, {"talk.wav": b""}))
    assert (clip.start, clip.text) == (5e-05, " ".join(text.split()))
    assert skip.where.endswith("tier tx at -2 s")


def test_an_elan_file_from_another_tool_reads_quietly(tmp_path, capsys, recwarn):
    content = '<?xml version="1.0" encoding="UTF-16"?>' + eaf({"tx": [(1, 2, "ñ")]}).replace(
        "><HEADER>", ' VERSION="2.6"><LICENSE>CC0</LICENSE><HEADER><PROPERTY>x</PROPERTY>'
    ).replace('"1000"', '"1000.0"')
    assert read(tmp_path, "talk.eaf", content.encode("utf-16")) == [(1, 1, "ñ", "")]
    assert (capsys.readouterr().out, recwarn.list) == ("", [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_labels_are_recognised_in_any_unicode_encoding(tmp_path, encoding):
    assert read(tmp_path, "talk.txt", "0.5\t1.5\tone\r\n".encode(encoding)) == TWO[:1]


def test_audacity_labels(tmp_path):
    labels = "0,5\t1,5\tone\n\\\t100,0\t900,0\n1,7\t1,7\tmark\n1,8\t1,9\t\n2\t3,5\ttwo, three\n"
    listener = RecordingReporter()
    make(tmp_path, {"Label Track.txt": labels, "talk.wav": b""})
    clips, skipped = read_corpus(tmp_path, reporter=listener)
    assert [(clip.start, clip.seconds, clip.text, clip.speaker) for clip in clips] == TWO
    assert [skip.why[:16] for skip in skipped] == ["it marks a point"]
    assert "1 empty annotation" in listener.text
    assert "paired with talk.wav" in listener.text


def test_labels_under_a_title_do_not_pass_as_a_transcript(tmp_path):
    make(tmp_path, {"talk.txt": "Day one\n0.5\t1.5\tone\n", "talk.wav": b""})
    clips, skipped = read_corpus(tmp_path)
    assert ([clip.text for clip in clips], len(skipped)) == (["one"], 1)


def text_area(text, name="transcription", region_id="whole", **times):
    value = {"text": [text], **times}
    return {"id": region_id, "from_name": name, "type": "textarea", "value": value}


def test_label_studio_json(tmp_path):
    label = {"id": "r", "type": "labels", "value": {"start": 1, "end": 2, "labels": ["Speaker 1"]}}
    annotations = {
        "/data/upload/3/0a1b2c3d-my_talk.wav": [
            {"result": [text_area("new"), text_area("neu", "translation")], "updated_at": "2"},
            {"result": [text_area("old")], "updated_at": "1"},
        ],
        "/data/local-files/?d=audio%2Fb.wav": [
            {"result": [label, text_area("region", region_id="r", start=1, end=2)]}
        ],
        "s3://bucket/c.wav": [{"result": [text_area("no")], "was_cancelled": True}],
        "d.wav": [],
    }
    tasks = [{"annotations": done, "data": {"audio": url}} for url, done in annotations.items()]
    audio = dict.fromkeys(("audio/my talk.wav", "audio/b.wav", "audio/c.wav"), b"")
    clips, skipped = read_corpus(make(tmp_path, {"p.json": json.dumps(tasks, indent=1), **audio}))
    assert [(Path(c.audio).name, c.start, c.seconds, c.text, c.speaker) for c in clips] == [
        ("my talk.wav", 0, None, "new", ""),
        ("b.wav", 1, 1, "region", "Speaker 1"),
    ]
    assert ["cancelled" in skip.why for skip in skipped] == [True, False]


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_label_studio_flat_exports(tmp_path, suffix):
    regions = [
        {"start": 0.5, "end": 1.5, "labels": ["Speech"]},
        {"start": 1.5, "end": 2, "labels": ["Noise"]},
        {"start": 2, "end": 3.5, "labels": ["Speech"]},
    ]
    common = {"annotation_id": 1, "lead_time": 2.5, "source": "radio", "labels": regions}
    records = [
        {**common, "id": 1, "audio": "/x/talk.wav", "transcription": ["one", "two, three"]},
        {**common, "id": 2, "audio": "/x/b.wav", "transcription": "which region?"},
        {**common, "id": 3, "audio": "/x/c.wav", "transcription": "", "labels": ""},
    ]
    table = io.StringIO()
    csv.writer(table).writerows(
        [json.dumps(cell) if isinstance(cell, list) else cell for cell in row]
        for row in [records[0], *(record.values() for record in records)]
    )
    content = json.dumps(records) if suffix == "json" else table.getvalue()
    make(tmp_path, {f"p.{suffix}": content, **dict.fromkeys(("talk.wav", "b.wav", "c.wav"), b"")})
    clips, skipped = read_corpus(tmp_path)
    assert [(clip.start, clip.seconds, clip.text, clip.speaker) for clip in clips] == TWO
    assert len(skipped) == 2


TIERS = {"tx": [(0, 1, "a"), (2, 3, "b")]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("talk.eaf", '<!DOCTYPE a [<!ENTITY b "c">]>' + eaf(TIERS), "declares XML entities"),
        ("talk.eaf", eaf(TIERS)[:-30], r"talk.eaf:\d+: not whole XML"),
        ("talk.eaf", eaf(TIERS, ['MEDIA_URL="a.wav"']).replace('"0"', '"x"'), "not a time"),
        ("other.eaf", eaf(TIERS, ['MEDIA_URL="gone.wav"']), "gone.wav is missing"),
        ("talk.TextGrid", grid(TIERS).rpartition("\n2\n3")[0], "cut off.*tx has 1 of the 2"),
        ("talk.eaf", eaf(TIERS).replace('"a9"', '"a8"'), "repeats the ANNOTATION_ID 'a8'"),
        ("talk.eaf", eaf(TIERS).replace("TIER_ID", "ID"), "without its 'TIER_ID'"),
        ("talk.TextGrid", grid(TIERS).replace(">\n1", ">\n2"), "1 tiers, but declares 2"),
        ("talk.TextGrid", grid({"tx": [(0, 1, 'say "a" now')]}), "not doubled"),
        ("talk.TextGrid", grid({"tx": [(0, "1\n2.25", "a")]}), "stray value"),
        ("talk.TextGrid", b"ooBinaryFile\x08TextGrid", "as a text file"),
        ("talk.srt", "words alone", "00:00:01,000 -->"),
        ("p.json", '[{"annotations": [7], "data": {"audio": "talk.wav"}}]', "not laid out"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(TrainloomError, match=message):
        read(tmp_path, name, content)


def test_an_oversized_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", 10)
    with pytest.raises(TrainloomError, match="over the limit"):
        read(tmp_path, "talk.srt", srt((0, 1, "a")))


SAMPLES = [
    (formats.ELAN, eaf(TIERS)),
    (formats.TEXTGRID, grid(TIERS)),
    (formats.SRT, srt(*TIERS["tx"])),
    (formats.AUDACITY, "0\t1\ta\n2\t3\tb\n"),
    (formats.ELAN_TABLE, "tx\tA\t0.0\t1.0\ta\ntx\tA\t2.0\t3.0\tb\n"),
    (formats.ELAN_TABLE, "Begin Time - msec,End Time - msec,tx\n0,1000,a\n"),
    (formats.LABEL_STUDIO, 'audio,id,text\na.wav,1,"[{""start"": 0, ""text"": [""a""]}]"\n'),
]


@given(st.sampled_from(SAMPLES), st.integers(0, 400), st.integers(0, 30), st.text('\t\n",:-09<a['))
def test_a_damaged_file_never_ends_in_a_traceback(tmp_path_factory, sample, position, cut, noise):
    file_format, text = sample
    position %= len(text)
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(text[:position] + noise + text[position + cut :], encoding="utf-8")
    with contextlib.suppress(TrainloomError):
        file_format.parse(path, CorpusConfig())
