"""Which tiers and which files of a folder of annotated recordings are read."""

from pathlib import Path

import pytest

from tests.audio.annotated import eaf, grid, segments, srt
from tests.support import RecordingReporter, make, read_corpus
from trainloom import TrainloomError

SAID, OTHER, REPLY = [(0, 2, "said")], [(0, 2, "other")], [(3, 4, "reply")]
NUMBERS = [(0, 2, "s1.001"), (3, 4, "s1.002")]


def audio(*names):
    return dict.fromkeys(names, b"")


def pairs(path, purpose="train", **config):
    clips, _ = read_corpus(path, purpose, **config)
    return [(Path(clip.audio).name, clip.text) for clip in clips]


@pytest.mark.parametrize(
    ("tiers", "expected"),
    [
        ({"English": OTHER, "Kichwa": SAID, "notes": REPLY}, {"said": "Kichwa"}),
        ({"Free Translation": OTHER, "Transcription": SAID}, {"said": ""}),
        ({"A_phrase-gls-en": OTHER, 'A_phrase-txt-qu|PARTICIPANT="A"': SAID}, {"said": "A"}),
        ({'x|LINGUISTIC_TYPE_REF="gloss"': OTHER, "default": SAID}, {"said": ""}),
        ({"main": NUMBERS, 'Ana|PARENT_REF="main"': SAID}, {"said": "Ana"}),
        ({"Ana": SAID, 'Ana-2|PARENT_REF="Ana"': OTHER}, {"said": "Ana"}),
        ({"tonicVowel": OTHER, "words": SAID}, {"said": ""}),
        ({"words": OTHER, "sentence": SAID}, {"said": ""}),
        ({"tx@Ana": SAID, "tx@Bo": REPLY, "ft@Ana": OTHER}, {"said": "Ana", "reply": "Bo"}),
        ({"Ana text": SAID, "GE text": REPLY}, {"said": "Ana", "reply": "GE"}),
        ({"MB": SAID, "PS": REPLY}, {"said": "MB", "reply": "PS"}),
    ],
)
def test_a_clear_tier_is_chosen(tmp_path, tiers, expected):
    make(tmp_path, {"a.eaf": eaf(tiers), **audio("a.wav")})
    assert {text: speaker for *_, text, speaker in segments(tmp_path)} == expected


@pytest.mark.parametrize(
    "tiers",
    [
        {"Kichwa": SAID, "Shuar": OTHER},
        {"translation": OTHER, "tx": []},
        {'one|PARTICIPANT="A"': SAID, 'two|PARTICIPANT="A"': REPLY},
    ],
)
def test_an_unclear_tier_is_refused_with_the_list(tmp_path, tiers):
    make(tmp_path, {"a.eaf": eaf(tiers), "a.srt": srt(*OTHER), **audio("a.wav")})
    name = next(iter(tiers)).partition("|")[0]
    with pytest.raises(TrainloomError, match=f"{name}.*--corpus.tier"):
        read_corpus(tmp_path)
    assert len(pairs(tmp_path, tier=(name,))) == 1


def test_a_tier_is_requested_by_name_type_or_pattern(tmp_path):
    tiers = {'A-qu|LINGUISTIC_TYPE_REF="po"': SAID, 'B-qu|LINGUISTIC_TYPE_REF="po"': REPLY}
    make(tmp_path, {"a.eaf": eaf({**tiers, "A-jiv": OTHER}), **audio("a.wav")})
    for tier in [("a-qu", "B-qu"), ("po",), ("*-qu",)]:
        assert pairs(tmp_path, tier=tier) == [("a.wav", "said"), ("a.wav", "reply")]
    with pytest.raises(TrainloomError, match="A-qu, B-qu, A-jiv"):
        read_corpus(tmp_path, tier=("tx",))


def test_subtitles_in_two_languages_need_a_choice(tmp_path):
    make(tmp_path, {"a.qu.srt": srt(*SAID), "a.en.srt": srt(*OTHER), **audio("a.mp4")})
    with pytest.raises(TrainloomError, match="en, qu"):
        read_corpus(tmp_path)
    assert (
        segments(tmp_path, tier=("qu",)) == segments(tmp_path / "a.qu.srt") == [(0, 2, "said", "")]
    )


def test_a_corpus_gets_one_summary(tmp_path):
    tiers = {'tx@A|PARTICIPANT="A"': [*SAID, (5, 6, "")], 'tx@B|PARTICIPANT="B"': [(1, 3, "b")]}
    files = {f"{n}/{n}.eaf": eaf({**tiers, "ft": OTHER}) for n in "12"}
    files |= {
        "1/1.srt": srt(*SAID),
        "2/copy.eaf": eaf(tiers, ['MEDIA_URL="2.wav"']),
        "3/3.eaf": "<",
    }
    make(tmp_path, {**files, **audio("1/1.wav", "1/1.mp4", "2/2.wav", "new.wav")})
    clips, skipped = read_corpus(tmp_path, reporter=(listener := RecordingReporter()))
    assert [clip.text for clip in clips] == ["said", "b"] * 2
    assert [Path(skip.where).name for skip in skipped] == ["3.eaf:1", "copy.eaf"]
    for expected in (
        "transcript: tx@A (2), tx@B (2). Not read: ft (2).",
        "2 empty annotations",
        "4 clips overlap",
        "another format: 1.srt.",
        "1 recording: new.wav.",
    ):
        assert listener.text.count(expected) == 1


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": "file_name,text\na.wav,listed\n", **audio("a.wav")},
        {"list.txt": "a.wav|listed\n", **audio("a.wav")},
        {"a.txt": "listed", **audio("a.wav")},
        {"a.lab": "listed", **audio("a.wav")},
        {"clips/a.txt": "listed", **audio("clips/a.wav")},
        {"clips/metadata.csv": "file_name,text\na.wav,listed\n", **audio("clips/a.wav")},
    ],
)
def test_stray_annotations_do_not_take_a_corpus_over(tmp_path, files):
    make(tmp_path, {**files, "a.srt": srt(*SAID), "a.TextGrid": grid({"words": OTHER})})
    assert pairs(tmp_path, reporter=(listener := RecordingReporter())) == [("a.wav", "listed")]
    assert listener.text.count("not read: a.TextGrid, a.srt. To read them instead, give --") == 1
    assert ("a.wav", "said") in pairs(tmp_path, tier=("srt",))


@pytest.mark.parametrize(
    ("files", "stray"),
    [
        ({"clips/a.txt": "listed"}, "raw/long.srt"),
        ({"clips/a.txt": "listed"}, "raw/2020/long.txt"),
        ({"clips/a.txt": "listed"}, "long.txt"),
        ({"clips/metadata.csv": "file_name,text\na.wav,listed\n"}, "raw/long.txt"),
        ({"all.json": '[\n{"audio": "clips/a.wav", "text": "listed"}]'}, "raw/long.srt"),
    ],
)
def test_uncut_originals_do_not_displace_the_clips(tmp_path, files, stray):
    content = srt(*SAID) if stray.endswith("srt") else "0.0\t2.0\tsaid\n"
    make(tmp_path, {**files, stray: content, **audio("clips/a.wav", f"{stray[:-4]}.wav")})
    assert pairs(tmp_path, reporter=(listener := RecordingReporter())) == [("a.wav", "listed")]
    assert listener.text.count(stray) == listener.text.count("--corpus.tier") == 1
    assert pairs(tmp_path / stray) == [("long.wav", "said")]


def test_splits_may_differ_in_layout(tmp_path):
    files = {"train/a.srt": srt(*SAID), "test/b.txt": "plain"}
    make(tmp_path, {**files, **audio("train/a.wav", "test/b.wav")})
    assert pairs(tmp_path, reporter=(listener := RecordingReporter())) == [("a.wav", "said")]
    assert pairs(tmp_path, "test") == [("b.wav", "plain")]
    assert "not read" not in listener.text


def test_a_table_of_sessions_does_not_hide_the_annotations(tmp_path):
    sessions = "file,place,genre\na.wav,Tena,story\n"
    make(tmp_path, {"sessions.csv": sessions, "a.srt": srt(*SAID), **audio("a.wav")})
    assert pairs(tmp_path) == [("a.wav", "said")]


def test_labels_and_plain_transcripts_share_a_folder(tmp_path):
    make(tmp_path, {"a.txt": "0.0\t2.0\tsaid\n", "b.txt": "plain", **audio("a.wav", "b.wav")})
    assert segments(tmp_path) == [(0, 2, "said", ""), (0, None, "plain", "")]


def test_a_recipe_without_text_reads_whole_recordings(tmp_path):
    make(tmp_path, {"ana/a.TextGrid": grid({"Bo": SAID}), **audio("ana/a.wav")})
    assert segments(tmp_path, text_column="-") == [(0, None, "", "ana")]
    assert segments(tmp_path, text_column="-", tier=("Bo",)) == [(0, 2, "said", "Bo")]


@pytest.mark.parametrize("texts", ["{}", "text/{}"])
def test_folders_name_the_splits(tmp_path, texts):
    for split in ("train", "test"):
        audio_folder = texts.replace("text", "wav").format(split)
        make(tmp_path, {f"{texts.format(split)}/a.srt": srt((0, 1, split))})
        make(tmp_path, audio(f"{audio_folder}/a.wav"))
    for split in ("train", "test"):
        [clip], _ = read_corpus(tmp_path, split)
        assert (clip.text, Path(clip.audio).parent.name) == (split, split)


def test_another_sessions_recording_is_never_borrowed(tmp_path):
    files = {"1/a.srt": srt(*SAID), "2/a.srt": srt(*OTHER), "1/a_2.srt": srt(*REPLY)}
    clips, skipped = read_corpus(make(tmp_path, {**files, **audio("1/a.wav")}))
    assert ([clip.text for clip in clips], len(skipped)) == (["said"], 2)


def test_recordings_may_be_in_a_folder_beside_the_annotations(tmp_path):
    make(tmp_path, {"grids/a.TextGrid": grid({"Ana": SAID}), **audio("wav/a.wav")})
    for path in (tmp_path, tmp_path / "grids", tmp_path / "grids/a.TextGrid"):
        assert pairs(path) == [("a.wav", "said")]
