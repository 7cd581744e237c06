import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import RecordingReporter, make, read_corpus, tones
from trainloom import TrainloomError
from trainloom.audio.config import NO_TEXT, CorpusConfig
from trainloom.audio.corpus import Corpus, is_corpus
from trainloom.audio.corpus.unpacking import read_clip
from trainloom.audio.decode import wav_bytes


def audio(*names):
    return dict.fromkeys(names, b"")


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def rows_of(path, purpose="train", **config):
    """(file name, text, speaker) of each clip, and why each other row is skipped."""
    clips, skipped = read_corpus(path, purpose, **config)
    assert all(Path(clip.audio).is_file() for clip in clips)
    rows = [(Path(clip.audio).name, clip.text, clip.speaker) for clip in clips]
    return rows, [skip.why for skip in skipped]


def test_libritts(tmp_path):
    for split, speaker in {"train-clean-100": 19, "dev-other": 84}.items():
        chapter, name = f"LibriTTS_R/{split}/{speaker}/7/{speaker}_7", f"{speaker}_7_000001_000000"
        files = {
            f"{chapter}.trans.tsv": f'{name}\t"No. 2,\t"Number two,\nbroken\n',
            f"{chapter}.book.tsv": f"{name}\ta\ta\ttrue\t0\t1\t9.5\n",
            f"{chapter}_000001_000000.normalized.txt": '"Number two,',
        }
        make(tmp_path, files | audio(f"{chapter}_000001_000000.wav"))
    rows, (why,) = rows_of(tmp_path)
    assert rows == [("19_7_000001_000000.wav", '"Number two,', "19")]
    assert "a cell is missing" in why
    original = rows_of(tmp_path, "valid", text_column="2")[0]
    assert original == [("84_7_000001_000000.wav", '"No. 2,', "84")]


def test_mls(tmp_path):
    def files(language):
        return {
            **audio(f"{language}/train/audio/1/5/1_5_000000.opus"),
            **audio(f"{language}/test/audio/2/6/2_6_000000.flac"),
            f"{language}/train/transcripts.txt": "1_5_000000\tjeden dwa\n",
            f"{language}/train/segments.txt": "1_5_000000\thttp://example.org/a.mp3\t1.0\t2.0\n",
            f"{language}/train/limited_supervision/9hr/handles.txt": "1_5_000000\n",
            f"{language}/test/transcripts.txt": "2_6_000000\ttrzy\n",
        }

    make(tmp_path, files("mls_polish"))
    expected = [("1_5_000000.opus", "jeden dwa", "1")], []
    assert rows_of(tmp_path) == rows_of(tmp_path / "mls_polish/train/transcripts.txt") == expected
    assert rows_of(tmp_path, "test") == ([("2_6_000000.flac", "trzy", "2")], [])
    with pytest.raises(TrainloomError, match=r"several languages.*mls_dutch, .*mls_polish\."):
        read_corpus(make(tmp_path, files("mls_dutch")))


@pytest.mark.parametrize(
    ("folder", "endings"),
    [("wav48", [".wav"]), ("wav48_silence_trimmed", ["_mic1.flac", "_mic2.flac"])],
)
def test_vctk(tmp_path, folder, endings):
    names = [f"{folder}/{who}/{who}_001{end}" for who in ("p225", "p315", "s5") for end in endings]
    texts = {"txt/p225/p225_001.txt": "Call her.\n", "txt/s5/s5_001.txt": "Ask."}
    make(tmp_path, audio(*names) | texts)
    rows, (why,) = rows_of(tmp_path, reporter=(listener := RecordingReporter()))
    first = (f"p225_001{endings[0]}", "Call her.", "p225")
    assert rows == [first, (f"s5_001{endings[0]}", "Ask.", "s5")]
    assert "p315_001.txt" in why
    assert listener.text.count("two microphones") == len(endings) - 1
    assert rows_of(tmp_path / folder / "p225")[0] == [first]
    speakers = [speaker for *_, speaker in rows_of(tmp_path, text_column=NO_TEXT)[0]]
    assert speakers == ["p225", "p315", "s5"]


def test_fleurs(tmp_path):
    def row(name):
        return f'7\t{name}.wav\t"Hi, you.\thi you\th i | y o u |\t16000\tFEMALE\n'

    listings = {"mn/train.tsv": row(1), "mn/dev.tsv": row(2), "mn/test.tsv": row(3)}
    make(tmp_path, listings | audio("mn/audio/train/1.wav", "mn/dev/2.wav", "mn/audio/test.tar.gz"))
    assert rows_of(tmp_path) == ([("1.wav", "hi you", "")], [])
    raw = rows_of(tmp_path, "valid", text_column="raw_transcription")
    assert raw == ([("2.wav", '"Hi, you.', "")], [])
    assert "Unpack" in rows_of(tmp_path, "test")[1][0]


def test_spontaneous_speech(tmp_path):
    rows = [("ann", "train"), ("ann", "train"), ("bo", "test"), ("bo", ""), ("cy", "unassigned")]
    files = {
        "ss-corpus-sw.tsv": "client_id\taudio_file\tduration_ms\tprompt\ttranscription\tsplit\n"
        + "".join(
            f"{speaker}\t{n}.mp3\t900\tWhy?\t[disfluency] so {n}\t{split}\n"
            for n, (speaker, split) in enumerate(rows)
        ),
        "ss-reported-audios-sw.tsv": "client_id\taudio_file\treason\nx\t1.mp3\toffensive_speech\n",
    }
    make(tmp_path, files | audio(*(f"audios/{n}.mp3" for n in range(5))))
    clips, (reported, leak) = rows_of(tmp_path, reporter=(listener := RecordingReporter()))
    assert clips == [("0.mp3", "so 0", "ann"), ("4.mp3", "so 4", "cy")]
    assert "offensive_speech" in reported
    assert "a speaker of dev or test" in leak
    assert "1 transcribed clip in no split" in listener.text
    assert rows_of(tmp_path, "test") == ([("2.mp3", "so 2", "bo")], [])
    assert [row[0] for row in rows_of(tmp_path, rejected="use")[0]] == ["0.mp3", "1.mp3", "3.mp3"]


def test_common_voice_skips_reported_sentences_and_still_keeps_their_speakers_apart(tmp_path):
    header, test_row = "client_id\tpath\tsentence\n", "bo\t3.mp3\tTpyo\n"
    files = {
        "validated.tsv": f"{header}ann\t1.mp3\tGood\nann\t2.mp3\tRude\n{test_row}bo\t4.mp3\tOk\n",
        "test.tsv": header + test_row,
        "reported.tsv": "sentence\tsentence_id\treason\nRude\ta\toffensive\nTpyo\tb\tspelling\n",
    }
    make(tmp_path, files | audio(*(f"clips/{n}.mp3" for n in range(1, 5))))
    clips, (why,) = rows_of(tmp_path)
    assert clips == [("1.mp3", "Good", "ann")]
    assert "reported.tsv reports it (offensive)" in why
    assert rows_of(tmp_path, "test")[0] == []
    assert [row[0] for row in rows_of(tmp_path, rejected="use")[0]] == ["1.mp3", "2.mp3"]


def test_nemo_skipme_and_unused_fields(tmp_path):
    marks = [False, "", True, "too noisy"]
    rows = [
        {"audio_filepath": "a.wav", "text": str(n), "_skipme": mark, "lang": "mn"}
        for n, mark in enumerate(marks)
    ]
    make(tmp_path, {"m.jsonl": jsonl(*rows), **audio("a.wav")})
    clips, skipped = rows_of(tmp_path, reporter=(listener := RecordingReporter()))
    assert [text for _, text, _ in clips] == ["0", "1"]
    assert ["_skipme" in skipped[0], "(too noisy)" in skipped[1]] == [True, True]
    assert listener.text.count("not used: lang.") == 1
    assert len(rows_of(tmp_path, rejected="use")[0]) == 4


def test_kaldi_segments_with_a_channel(tmp_path):
    files = {
        "wav.scp": "r a.wav\n",
        "text": "u1 a\nu2 b\nu3 c\nu4 d\n",
        "segments": "u1 r 0 1 1\nu2 r 1 -1 A\nu3 r 0 1\nu4 r 0 1 left\n",
    }
    clips, (skipped,) = read_corpus(make(tmp_path, files))
    assert [clip.channel for clip in clips] == [1, 0, None]
    assert "'left' is not a channel" in skipped.why


RECORDING = {
    "id": "r",
    "sources": [{"type": "file", "channels": [0, 1], "source": "r.wav"}],
    "duration": 9,
}


def supervision(text, start, duration, **fields):
    return {"recording_id": "r", "start": start, "duration": duration, "text": text, **fields}


def test_lhotse_recordings_with_supervisions(tmp_path):
    supervisions = [
        supervision("a", 0.5, 1, speaker="ann", channel=1),
        supervision("b", 8, 3),
        supervision("c", 0, 1, recording_id="gone"),
        {"text": "d"},
    ]
    files = {
        "x_recordings_train.jsonl.gz": gzip.compress(jsonl(RECORDING).encode()),
        "x_supervisions_train.jsonl.gz": gzip.compress(jsonl(*supervisions).encode()),
        "x_recordings_test.json": json.dumps([RECORDING], indent=2),
        "x_supervisions_test.json": json.dumps([supervision("e", 4, 1)], indent=2),
    }
    (clip,), skipped = read_corpus(make(tmp_path, files | audio("r.wav")))
    assert (clip.text, clip.start, clip.seconds) == ("a", 0.5, 1)
    assert (clip.speaker, clip.channel) == ("ann", 1)
    causes = ["outside its recording", "no recording gone", "lacks 'recording_id'"]
    assert [cause in skip.why for cause, skip in zip(causes, skipped, strict=True)] == [True] * 3
    assert rows_of(tmp_path, "test") == ([("r.wav", "e", "")], [])
    assert rows_of(tmp_path, text_column=NO_TEXT)[0][0][2] == "ann"
    assert is_corpus(tmp_path, CorpusConfig())

    cut = {"type": "MonoCut", "start": 0, "recording": RECORDING}
    make(tmp_path, {"fbank/cuts.jsonl": jsonl(cut | {"supervisions": [supervision("f", 0, 1)]})})
    assert [clip.text for clip in read_corpus(tmp_path)[0]] == ["f"]


def test_lhotse_windows_give_each_supervision_once_and_whole(tmp_path):
    spans = [("a", 0, 2.702062), ("b", 2.702062, 4.1), ("a", 7, 2)]
    cuts = [
        {
            "type": "MonoCut",
            "start": window,
            "duration": 3,
            "recording": RECORDING,
            "supervisions": [
                supervision(text, start - window, seconds)
                for text, start, seconds in spans
                if start < window + 3 and start + seconds > window
            ],
        }
        for window in (0, 3, 6)
    ]
    clips, skipped = read_corpus(make(tmp_path, {"cuts.jsonl": jsonl(*cuts)}))
    assert ([(clip.text, clip.start, clip.seconds) for clip in clips], skipped) == (spans, [])

    saved_apart = cuts[2] | {"start": 0}
    clips, (skipped,) = read_corpus(make(tmp_path, {"cuts.jsonl": jsonl(saved_apart)}))
    assert [clip.text for clip in clips] == ["a"]
    assert "outside its recording" in skipped.why


@pytest.mark.parametrize("indent", [None, 2])
def test_speechbrain_json(tmp_path, indent):
    part = {"file": "{data_root}/wav/a.wav", "start": 1600, "stop": 4000}
    documents = {
        "train": {"u1": {"wav": "{data_root}/wav/b.wav", "length": 1, "words": "A", "spk_id": "s"}},
        "valid": {"u2": {"wav": part, "duration": 0.15, "wrd": "B", "char": "B"}},
    }
    files = {f"save/{name}.json": json.dumps(x, indent=indent) for name, x in documents.items()}
    make(tmp_path, files | {"wav/a.wav": wav_bytes(np.zeros(16000), 16000), "wav/b.wav": b""})
    assert rows_of(tmp_path) == ([("b.wav", "A", "s")], [])
    (clip,), _ = read_corpus(tmp_path, "valid")
    assert (clip.text, clip.start, clip.seconds) == ("B", 0.1, pytest.approx(0.15))


def test_bare_audio_wins_over_an_export_that_names_no_speakers(tmp_path):
    export = json.dumps([{"data": {"audio": "a.wav"}}])
    make(tmp_path, {"export.json": export, **audio("ann/a.wav")})
    assert rows_of(tmp_path, text_column=NO_TEXT) == ([("a.wav", "", "ann")], [])


JSON_FORMS = [
    lambda rows: jsonl(*rows),
    lambda rows: jsonl(*rows).replace("}\n", "},\n"),
    lambda rows: json.dumps(rows, ensure_ascii=False),
    lambda rows: json.dumps(rows, indent=1),
    lambda rows: json.dumps({"version": 1, "data": rows}),
    lambda rows: json.dumps({f"u{n}": row for n, row in enumerate(rows)}, indent=1),
    lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows),
]


@given(
    texts=st.lists(st.text('aя ,"{}[]\n\u2028', max_size=6), min_size=1, max_size=3),
    write=st.sampled_from(JSON_FORMS),
)
def test_json_reads_alike_in_every_form(tmp_path_factory, texts, write):
    content = write([{"audio_filepath": "a.wav", "text": text} for text in texts])
    folder = make(tmp_path_factory.mktemp("json"), {"m.json": content})
    clips, skipped = read_corpus(folder / "m.json", noise_tags="keep")
    assert ([clip.text for clip in clips], skipped) == (texts, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('[\n{"path": "a.wav"}\n{"path": "b.wav"}]', r"m\.json:3: not JSON"),
        ('{\n"u": {"wav": "a.wav"},\n"u": {"wav": "b.wav"}}', "'u' twice"),
        ("[" * 200_000, "nested too deeply"),
    ],
    ids=["comma", "repeat", "depth"],
)
def test_a_broken_json_document_is_refused(tmp_path, content, cause):
    with pytest.raises(TrainloomError, match=cause):
        read_corpus(make(tmp_path, {"m.json": content}) / "m.json")


def write_arrow(path, words):
    sounds = [{"bytes": wav_bytes(tones(text), 16000), "path": "x.wav"} for text in words]
    table = pa.table({"audio": sounds, "sentence": words, "client_id": words, "age": words})
    path.parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=1)


def test_save_to_disk(tmp_path):
    for split, shards in {"train": [["a", "ab"], ["b"]], "test": [["c"]]}.items():
        names = [f"data-{n:05}-of-{len(shards):05}.arrow" for n in range(len(shards))]
        for name, words in zip(names, shards, strict=True):
            write_arrow(tmp_path / split / name, words)
        state = {"_data_files": [{"filename": name} for name in names]}
        make(tmp_path, {f"{split}/state.json": json.dumps(state, indent=2)})
    write_arrow(tmp_path / "train/cache-1f.arrow", ["cc"])
    clips, _ = read_corpus(tmp_path, reporter=(listener := RecordingReporter()))
    assert [(clip.text, clip.speaker) for clip in clips] == [("a", "a"), ("ab", "ab"), ("b", "b")]
    np.testing.assert_allclose(read_clip(clips[1]).samples, tones("ab"), atol=1e-4)
    assert listener.text.count("train has columns that are not used: age.") == 1
    shard = tmp_path / "test/data-00000-of-00001.arrow"
    shard.write_bytes(shard.read_bytes()[:2000])
    with pytest.raises(TrainloomError, match="not a complete Arrow file"):
        read_corpus(tmp_path, "test")


SAMPLES = [0.5, -0.25, 0.0, 0.125]


@pytest.mark.parametrize(
    "columns",
    [
        {"audio": [{"path": "gone.wav", "array": SAMPLES, "sampling_rate": 8000}]},
        {"audio": [{"array": [SAMPLES, SAMPLES], "sampling_rate": 8000}]},
        {"audio": [[[sample, sample] for sample in SAMPLES]], "sr": [8000]},
        {"speech": [[int(sample * 2**15) for sample in SAMPLES]], "sample_rate": [8000]},
    ],
)
def test_parquet_with_decoded_arrays(tmp_path, columns):
    pq.write_table(pa.table({**columns, "үг": ["a"]}), tmp_path / "train.parquet")
    (clip,), _ = read_corpus(tmp_path)
    sound = read_clip(clip)
    assert (clip.text, sound.rate, sound.samples.tolist()) == ("a", 8000, SAMPLES)


def test_bad_arrays_are_named(tmp_path):
    cells = [{"array": SAMPLES, "sampling_rate": None}, {"array": [], "sampling_rate": 8000}, None]
    pq.write_table(pa.table({"audio": cells, "text": list("abc")}), tmp_path / "train.parquet")
    clips, (no_rate, *empty) = rows_of(tmp_path)
    assert (clips, "no valid rate" in no_rate) == ([], True)
    assert ["audio is empty" in why for why in empty] == [True, True]


def test_noise_tags_are_removed_alike_and_counted_in_one_note(tmp_path):
    text = "[noise] a <v-noise> b !SIL [the] c"
    files = {
        "table/train.csv": f"path,text\n1.wav,{text}\n",
        "table/test.csv": "path,text\n2.wav,d [noise]\n",
        "kaldi/wav.scp": "u 1.wav\n",
        "kaldi/text": f"u {text}\n",
    }
    make(tmp_path, files)
    for layout, kept in {"table": text, "kaldi": "a <v-noise> b !SIL  c"}.items():
        assert read_corpus(tmp_path / layout)[0][0].text == "a b [the] c"
        assert read_corpus(tmp_path / layout, noise_tags="keep")[0][0].text == kept
    corpus = Corpus(tmp_path / "table", CorpusConfig(), listener := RecordingReporter())
    for split in ("train", "valid", "test"):
        corpus.part(split)
    assert listener.text.count("Removed") == 1
    assert "4 noise tags" in listener.text
    assert "[noise] ×2, <v-noise> ×1, !SIL ×1" in listener.text
    assert "spoken: [the] ×1" in listener.text
