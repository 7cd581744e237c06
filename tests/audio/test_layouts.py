import gzip
import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from tests.support import RecordingReporter, contents, make, read_corpus, tones
from trainloom import TrainloomError
from trainloom.audio.corpus.unpacking import read_clip
from trainloom.audio.decode import read_audio


def audio(*names):
    return dict.fromkeys(names, b"")


def texts(path, purpose="train", **config):
    clips, skipped = read_corpus(path, purpose, **config)
    assert not skipped
    assert all(Path(clip.audio).is_file() for clip in clips)
    return {Path(clip.audio).stem: clip.text for clip in clips}


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


# Each layout's files, and what its training, validation and test splits hold.
LAYOUTS = {
    "librispeech": (
        {
            **audio("L/train-clean-100/1/2/1-2-0.flac", "L/train-other-500/3/4/3-4-0.flac"),
            **audio("L/dev-clean/5/6/5-6-0.flac", "L/test-other/7/8/7-8-0.flac"),
            "L/train-clean-100/1/2/1-2.trans.txt": "1-2-0 A B\n",
            "L/train-other-500/3/4/3-4.trans.txt": "3-4-0 C\n",
            "L/dev-clean/5/6/5-6.trans.txt": "5-6-0 D\n",
            "L/test-other/7/8/7-8.trans.txt": "7-8-0 E\n",
            "L/SPEAKERS.TXT": "1 | F | train-clean-100\n",
        },
        [{"1-2-0": "A B", "3-4-0": "C"}, {"5-6-0": "D"}, {"7-8-0": "E"}],
    ),
    "ljspeech": (
        {
            **audio("wavs/LJ1.wav", "wavs/LJ2.wav", "wavs/LJ3.wav"),
            "metadata.csv": 'LJ1|"In 2, a, b|"In two, a, b\nLJ2|so"|so"\nLJ3|raw|\n',
        },
        [{"LJ1": '"In two, a, b', "LJ2": 'so"', "LJ3": "raw"}],
    ),
    "mbspeech": (
        {
            **audio("wavs/MB1.wav", "wavs/MB2.wav"),
            "metadata.csv": 'MB1|3.25|"а ""б"" | в"\nMB2|2|г\n',
        },
        [{"MB1": 'а "б" | в', "MB2": "г"}],
    ),
    "bolor": (
        {
            **audio("b/1.wav", "b/2.wav", "b/3.wav", "b/4.wav"),
            "bolor-train.csv": "b/1.wav,3.5,сайн, уу\nb/2.wav,2,за\n",
            "bolor-train2.csv": "fname,duration,text\nb/3.wav,1,бас\nb/2.wav,2,за\n",
            "bolor-test.csv": "b/4.wav,1.5,үгүй\n",
        },
        [{"1": "сайн, уу", "2": "за", "3": "бас"}, None, {"4": "үгүй"}],
    ),
    "kazakh": (
        {
            **audio("Audios/x1.wav", "Audios/x2.wav"),
            "Transcriptions/x1.txt": "бір\n",
            "Transcriptions/x2.txt": "екі\n",
            "Meta/train.csv": "uttID deviceID\nx1 7\n",
            "Meta/dev.csv": "uttID deviceID\nx2 8\n",
        },
        [{"x1": "бір"}, {"x2": "екі"}, {"x2": "екі"}],
    ),
    "nemo": (
        {
            **audio("wavs/1.wav", "wavs/2.wav"),
            "manifests/train_manifest.json": jsonl(
                {"audio_filepath": "/old/wavs/1.wav", "text": "a"}
            ),
            "manifests/test_manifest.json": jsonl({"audio_filepath": "wavs/2.wav", "text": "b"}),
            "dataset_info.json": '{\n "example": "1.wav"\n}',
        },
        [{"1": "a"}, None, {"2": "b"}],
    ),
    "audio folders": (
        {
            **audio("data/train/1.wav", "data/validation/2.wav", "data/test/3.wav"),
            "data/train/metadata.csv": "file_name,text\n1.wav,a\n",
            "data/validation/metadata.jsonl": jsonl({"file_name": "2.wav", "transcription": "b"}),
            "data/test/3.txt": "c",
        },
        [{"1": "a"}, {"2": "b"}, {"3": "c"}],
    ),
    "one listing above the splits": (
        {
            **audio("train/1.wav", "test/2.wav"),
            "metadata.csv": "file_name,text\ntrain/1.wav,a\ntest/2.wav,b\n",
        },
        [{"1": "a"}, None, {"2": "b"}],
    ),
    "a split column": (
        {
            **audio("1.wav", "2.wav", "3.wav"),
            "x.tsv": "path\ttext\tSplit\n1.wav\ta\ttrain\n2.wav\tb\tDev\n3.wav\tc\ttest\n",
        },
        [{"1": "a"}, {"2": "b"}, {"3": "c"}],
    ),
    "all clips beside a test listing": (
        {
            **audio("1.wav", "2.wav"),
            "all.csv": "path,text\n1.wav,a\n2.wav,b\n",
            "test.csv": "path,text\n2.wav,b\n",
        },
        [{"1": "a"}, None, {"2": "b"}],
    ),
    "ids without endings": (
        {
            **audio("wavs/a1.wav", "wavs/a1.mp3", "wavs/a2.wav"),
            "metadata.csv": "id,text\na1,a\na2,b\n",
            "test.csv": "id,text\na2,b\n",
        },
        [{"a1": "a"}, None, {"a2": "b"}],
    ),
    "any listing above the splits": (
        {**audio("train/1.wav", "test/2.wav"), "data.tsv": "train/1.wav\ta\ntest/2.wav\tb\n"},
        [{"1": "a"}, None, {"2": "b"}],
    ),
    "test rows in the training listing": (
        {
            **audio("train_test_split/1.wav", "train_test_split/2.wav"),
            "train_test_split/train.csv": "path,text,set\n1.wav,a,train\n2.wav,b,held-out\n",
        },
        [{"1": "a"}, None, {"2": "b"}],
    ),
    "a test clip inside a training one": (
        {
            **audio("1.wav", "2.wav"),
            "train.csv": "path,text,start,duration\n1.wav,a,,\n2.wav,b,0,1\n",
            "test.csv": "path,text,start_time,end_time\n1.wav,c,1,2\n2.wav,d,1,2\n",
        },
        [{"2": "b"}, None, {"1": "c", "2": "d"}],
    ),
    "nested audio folders": (
        {
            **audio("1.wav", "more/2.wav"),
            "metadata.csv": "file_name,text\n1.wav,a\n",
            "more/metadata.csv": "file_name,text\n2.wav,b\n",
        },
        [{"1": "a", "2": "b"}],
    ),
    "texts that sound like a header": (
        {**audio("1.wav", "2.wav", "3.wav"), "a.csv": "1.wav,open\n2.wav,file\n3.wav,a, path\n"},
        [{"1": "open", "2": "file", "3": "a, path"}],
    ),
    "openslr": (
        {**audio("wavs/a1.wav", "wavs/a2.wav"), "utt.tsv": "a1\ts1\tone\na2\ts2\ttwo\n"},
        [{"a1": "one", "a2": "two"}],
    ),
    "a speaker after the text": (
        {**audio("a1.wav", "a2.wav"), "list.txt": "a1|yes|speaker_one\na2|no|speaker_two\n"},
        [{"a1": "yes", "a2": "no"}],
    ),
    "excel's unicode text": (
        {
            **audio("1.wav"),
            "Book1.txt": "Audio\t\r\nfile_name\ttext\r\n1.wav\tя\r\n".encode("utf-16"),
            "README.txt": "Listen to 1.wav, the first one.",
        },
        [{"1": "я"}],
    ),
    "korean without markup": (
        {**audio("1.wav", "2.pcm"), "1.txt": "1+1 행사/또는", "2.txt": "치킨".encode("cp949")},
        [{"1": "1+1 행사/또는", "2": "치킨"}],
    ),
    "text beside audio": (
        {
            **audio("ann/1.wav", "bo/2.MP3", "bo/._2.MP3"),
            "ann/1.txt": "a\r\nb".encode("utf-16"),
            "bo/2.TXT": "c",
        },
        [{"1": "a b", "2": "c"}],
    ),
    "kspon scripts": (
        {
            **audio("KsponSpeech_01/K_0001/K_1.pcm", "eval_clean/K_E1.pcm"),
            "KsponSpeech_01/K_0001/K_1.txt": "안".encode("cp949"),
            "KsponSpeech_scripts/train.trn": (
                "KsponSpeech_01/K_0001/K_1.pcm :: b/ 아/ (3시)/(세 시)에 나+ 나는* n/\n"
            ),
            "KsponSpeech_scripts/eval_clean.trn": (
                "KsponSpeech_eval/eval_clean/K_E1.pcm :: (2)(둘)\n"
            ),
        },
        [{"K_1": "아 세 시에 나 나는"}, None, {"K_E1": "둘"}],
    ),
    "kspon text": (
        {**audio("K_01/K_0001/K_1.pcm"), "K_01/K_0001/K_1.txt": "o/ 똠 (1)/(일)".encode("cp949")},
        [{"K_1": "똠 일"}],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_their_splits(tmp_path, layout):
    files, splits = LAYOUTS[layout]
    make(tmp_path, files)
    for purpose, expected in zip(("train", "valid", "test"), splits, strict=False):
        if expected is None:
            with pytest.raises(TrainloomError, match="has no valid split"):
                read_corpus(tmp_path, purpose)
        else:
            assert texts(tmp_path, purpose) == expected


def test_a_corpus_of_only_a_test_split_is_not_trained_on(tmp_path):
    make(tmp_path, {**audio("test/1.wav"), "test/1.txt": "a"})
    with pytest.raises(TrainloomError, match="has no train split, only: test"):
        read_corpus(tmp_path)


def test_unrecognised_splits_are_reported(tmp_path):
    rows = "path,text,split\n1.wav,a,train\n2.wav,b,тест\n3.wav,#NAME?,train\n"
    make(tmp_path, {**audio("1.wav", "2.wav"), "metadata.csv": rows, "val.txt": "1\n"})
    clips, skipped = read_corpus(tmp_path, reporter=(listener := RecordingReporter()))
    assert [clip.text for clip in clips] == ["a"]
    assert ["'тест' is unknown" in skipped[0].why, "spreadsheet" in skipped[1].why] == [True, True]
    assert "val.txt: named like a split" in listener.text


def test_a_moved_corpus_ignores_unrelated_files_of_the_same_name(tmp_path):
    rows = [{"path": f"/old/c/all/{speaker}/1.wav", "text": speaker} for speaker in "ab"]
    make(tmp_path, {**audio("1.wav", "all/a/1.wav"), "m.jsonl": jsonl(*rows)})
    assert [Path(clip.audio).exists() for clip in read_corpus(tmp_path)[0]] == [True, False]


def test_a_file_that_is_cut_already_is_read_whole(tmp_path):
    soundfile.write(tmp_path / "1.wav", np.zeros(16000), 16000)
    assert len(read_audio(tmp_path / "1.wav", 61.5, 1.02).samples) == 16000


def test_no_corpus_trains_on_the_test_clips_of_another(cli, tmp_path):
    write_parquet(tmp_path / "one/train.parquet", ["a", "ab", "abc"])
    write_parquet(tmp_path / "one/test.parquet", ["c"])
    write_parquet(tmp_path / "two/all.parquet", ["c", "cb", "ca"])
    out, stderr = cli("prepare", "asr", tmp_path / "one", tmp_path / "two", "--json")
    assert (json.loads(out)["usable"], "test split: 1 example." in stderr) == (5, True)
    both = tmp_path / "one", tmp_path / "one/test.parquet"
    assert "Leave it out" in cli("prepare", "asr", *both, status=2)[1]


def test_kspon_spelling_and_an_odd_byte(tmp_path):
    samples = np.arange(-500, 500, dtype="<i2")
    make(tmp_path, {"1.pcm": samples.tobytes() + b"\1", "1.txt": "(3시)/(세 시)".encode("cp949")})
    assert texts(tmp_path, dual="spelling") == {"1": "3시"}
    sound = read_audio(tmp_path / "1.pcm")
    assert (sound.rate, (sound.samples * 32768).tolist()) == (16000, samples.tolist())


def test_a_legacy_transcript_beside_audio_is_not_guessed(tmp_path):
    make(tmp_path, {**audio("1.wav", "2.wav"), "1.txt": "привет".encode("cp1251")})
    _, skipped = read_corpus(tmp_path)
    assert ["--corpus.encoding" in skipped[0].why, "2.txt" in skipped[1].why] == [True, True]
    assert read_corpus(tmp_path, encoding="cp1251")[0][0].text == "привет"


def test_kaldi_segments_and_a_pipe_that_is_never_run(tmp_path):
    files = {
        **audio("audio/r 1.wav"),
        "data/train/wav.scp": f"r1 audio/r 1.wav\nr2 touch {tmp_path / 'ran'} |\n",
        "data/train/text": "u1 a  b\nu2\t<unk> c [noise]\nu3 d\nu4 e\nu6 f\n",
        "data/train/segments": "u1 r1 0.5 2\nu2 r1 2 -1\nu3 r2 0 1\nu5 r1 0 1\nu6 r1 3 2\n",
        "data/train/utt2spk": "u1 ann\n",
    }
    clips, skipped = read_corpus(make(tmp_path, files))
    actual = [(clip.text, clip.start, clip.seconds, clip.speaker) for clip in clips]
    assert actual == [("a  b", 0.5, 1.5, "ann"), ("c", 2, None, "")]
    assert {clip.audio for clip in clips} == {str(tmp_path / "audio/r 1.wav")}
    causes = ["never run", "no lines in segments", "does not end after", "no line in text"]
    assert [cause in skip.why for cause, skip in zip(causes, skipped, strict=True)] == [True] * 4
    assert not (tmp_path / "ran").exists()


def test_lhotse_cuts(tmp_path):
    soundfile.write(tmp_path / "r.wav", np.tile([0.25, -0.5], (16000 * 4, 1)), 16000)

    def cut(source_type="file", transforms=(), **changes):
        source = {"type": source_type, "channels": [0, 1], "source": "r.wav"}
        parts = [{"start": 0.5, "duration": 1, "text": "a", "speaker": "s", "channel": 1}]
        recording = {"sources": [source], "transforms": [{"name": name} for name in transforms]}
        return {
            "type": "MonoCut",
            "start": 1,
            "supervisions": parts,
            "recording": recording,
        } | changes

    two = [{"start": start, "duration": 1, "text": "b", "channel": [0, 1]} for start in (0, 2)]
    padded = [{"type": "MonoCut", "cut": cut()}, {"type": "PaddingCut", "cut": {}}]
    rows = [cut(type="Cut", transforms=["Resample"]), cut(type="MultiCut", supervisions=two)]
    rows += [{"type": "MixedCut", "tracks": padded}, {"type": "MixedCut", "tracks": padded[:1] * 2}]
    rows += [cut("command"), cut("url"), cut(transforms=["Speed"]), cut(recording={})]
    make(tmp_path, {"cuts_train.jsonl.gz": gzip.compress(jsonl(*rows).encode())})
    clips, skipped = read_corpus(tmp_path)
    expected = [("a", 1.5, 1), ("b", 1, None), ("b", 3, None), ("a", 1.5, 1)]
    assert [(clip.text, clip.start, clip.channel) for clip in clips] == expected
    assert set(read_audio(tmp_path / "r.wav", 1.5, 1, 1).samples) == {-0.5}
    causes = ["MixedCut", "command", "url", "Speed", "lacks 'sources'"]
    assert [cause in skip.why for cause, skip in zip(causes, skipped, strict=True)] == [True] * 5


@pytest.fixture
def common_voice(tmp_path):
    rows = {
        1: ("ann", '"Open quote'),
        2: ("bo", "Dev words."),
        3: ("cy", "Test words"),
        4: ("bo", "By a dev speaker"),
        5: ("ann", "test, WORDS!"),
        6: ("di", 'Close"'),
    }

    def tsv(*chosen):
        lines = [f"{rows[n][0]}\tc{n}{'.mp3' * (n < 6)}\t{rows[n][1]}\t2\n" for n in chosen]
        return "client_id\tpath\tsentence\tup_votes\n" + "".join(lines)

    files = {
        "validated": tsv(*rows),
        "train": tsv(1),
        "dev": tsv(2),
        "test": tsv(3),
        "other": tsv(1),
    }
    files["clip_durations"] = "clip\tduration[ms]\n" + "".join(
        f"c{n}.mp3\t{n * 360_000}\n" for n in rows
    )
    clips = audio(*(f"mn/clips/c{n}.mp3" for n in rows))
    return make(tmp_path, clips | {f"mn/{name}.tsv": text for name, text in files.items()})


def test_common_voice_trains_on_validated_less_dev_and_test(common_voice):
    listener = RecordingReporter()
    assert texts(common_voice, reporter=listener) == {"c1": '"Open quote', "c6": 'Close"'}
    for rule, hours in {"clips": 0.5, "speakers": 0.4, "sentences": 0.5}.items():
        assert f"{rule} of dev and test: {hours:.2f} hours" in listener.text
    assert "train on: 0.70 hours in 2 clips" in listener.text
    assert [*texts(common_voice, "valid"), *texts(common_voice, "test")] == ["c2", "c3"]
    assert list(texts(common_voice / "mn" / "validated.tsv")) == ["c1", "c6"]
    assert list(texts(common_voice, keep_apart=("sentences",))) == ["c1", "c4", "c6"]
    assert list(texts(common_voice, keep_apart=())) == ["c1", "c4", "c5", "c6"]
    assert list(texts(common_voice, common_voice="train")) == ["c1"]


def test_common_voice_saved_with_every_cell_in_quotes(common_voice):
    make(common_voice, {"mn/test.tsv": '"client_id"\t"path"\t"sentence"\n"cy"\t"c3.mp3"\t"A"\n'})
    assert texts(common_voice, "test") == {"c3": "A"}


def test_common_voice_hours_come_from_the_audio_where_no_list_has_them(common_voice):
    (common_voice / "mn" / "clip_durations.tsv").unlink()
    soundfile.write(common_voice / "mn/clips/c4.mp3", np.zeros(72 * 8000), 8000)
    read_corpus(common_voice, reporter=(listener := RecordingReporter()))
    assert "speakers of dev and test: 0.02 hours in 1 clip\n" in listener.text


def write_parquet(path, words):
    def sound(text):
        soundfile.write(buffer := io.BytesIO(), tones(text), 16000, format="FLAC")
        return {"bytes": buffer.getvalue(), "path": "../../elsewhere.flac"}

    path.parent.mkdir(parents=True, exist_ok=True)
    table = {"audio": list(map(sound, words)), "sentence": words, "speaker_id": range(len(words))}
    pq.write_table(pa.table(table), path, row_group_size=2)


def test_parquet(tmp_path):
    write_parquet(tmp_path / "data/train-00000-of-00002.parquet", ["a", "ab", "abc"])
    write_parquet(tmp_path / "data/train-00001-of-00002.parquet", ["b"])
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", ["c"])
    before, (clips, _) = contents(tmp_path), read_corpus(tmp_path)
    assert [(clip.text, clip.speaker) for clip in clips] == [
        ("a", "0"),
        ("ab", "1"),
        ("abc", "2"),
        ("b", "0"),
    ]
    for clip in clips:
        np.testing.assert_allclose(read_clip(clip).samples, tones(clip.text), atol=1e-4)
    assert contents(tmp_path) == before
    make(tmp_path, {"data/test-00000-of-00001.parquet": "version https://git-lfs"})
    with pytest.raises(TrainloomError, match="not a complete parquet file"):
        read_corpus(tmp_path, "test")


def test_a_hub_name_is_downloaded_once_and_one_language_at_a_time(cli, tmp_path, mock_hub):
    for language in ("ko", "mn"):
        write_parquet(tmp_path / language / "train-0.parquet", ["a", "ab", "ba"])
        write_parquet(tmp_path / language / "test-0.parquet", ["c"])
    write_parquet(tmp_path / "mn/other-0.parquet", ["b"])
    mock_hub.push("dataset", "lab/voices", tmp_path)
    assert "lab/voices/ko, lab/voices/mn" in cli("prepare", "asr", "lab/voices", status=2)[1]
    for name in ("lab/voices/mn", "hf://datasets/lab/voices/mn"):
        assert json.loads(cli("prepare", "asr", name, "--json")[0])["usable"] == 3
    assert sorted(mock_hub.downloaded) == ["mn/test-0.parquet", "mn/train-0.parquet"]
