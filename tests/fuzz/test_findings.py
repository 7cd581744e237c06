"""Inputs that were once misread, or ended in a traceback. These tests do not need atheris."""

import json

import pytest

from tests.fuzz import harness, seeds
from tests.support import make, read_corpus
from trainloom.engine.report.history import History, scores_in
from trainloom.engine.report.page import RunReport, render_page
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError
from trainloom.recipes.asr.recipe import AsrRecipe
from trainloom.recipes.configure import configure
from trainloom.recipes.registry import get_spec
from trainloom.text.documents import DocumentsConfig, read_file

CHANNEL = {"columns": [["x", 2]], "names": ["a", "b"], "picks": [0, 1], "places": [0, 1]}
SCALE = {"centre": [0, 0], "spread": [1, 1]}
VOCABULARY = {
    "codebook": 4,
    "symbols": ["<begin>", "<end>"],
    "speakers": [],
    "pace": 2,
    "longest": 7,
}
VOICE = {"symbols": ["", " "], "speakers": {"a": []}, "deviation": 1, "usual_characters": 7}


@pytest.mark.parametrize(
    "target", ["tables", "manifests", "workbooks", "kaldi", "annotations", "arpa", "documents"]
)
def test_the_seeds_are_read(target, tmp_path):
    getattr(seeds, target)(tmp_path)
    for data in list(harness.seed_inputs(tmp_path)):
        harness.run_input(target, tmp_path, data)


def test_a_supervision_of_no_length_is_not_the_whole_recording(tmp_path):
    seeds.manifests(tmp_path)
    row = {"id": "s1", "recording_id": "a", "start": 0, "duration": 0, "text": "one"}
    make(tmp_path, {"lhotse/supervisions.jsonl": json.dumps(row)})
    clips, (skipped,) = read_corpus(tmp_path / "lhotse")
    assert not clips
    assert "supervision s1 lasts 0 s" in skipped.why


def texts(folder, name, content):
    _, events = read_file(make(folder, {name: content}) / name, DocumentsConfig())
    return [text for _, text in events if text]


def test_an_invalid_byte_among_blocks_is_left_for_the_caller_to_report(tmp_path):
    content = b"One. Two.\nThe third sentence has a \xff in it.\n\nFour.\n"
    assert "The third sentence has a \udcff in it." in texts(tmp_path, "a.txt", content)


def test_an_overlong_character_reference(tmp_path):
    text = f"a&#{'9' * 5000};b&#33;"
    record = json.dumps({"text": text, "revid": 1, "url": "", "title": ""})
    assert texts(tmp_path, "a.jsonl", record) == ["a\ufffdb!"]
    assert texts(tmp_path, "wiki_00", f'<doc title="T">\n{text}\n</doc>') == ["a\ufffdb!"]


def make_run(folder, files):
    record = {"format": 1, "settings": {"recipe": "asr", "preset": "tiny", "steps": 2}}
    return Run(make(folder, {"run.json": json.dumps(record), **files}))


@pytest.mark.parametrize("value", [10**400, 1e308, -1e308, 5e-324], ids=lambda n: str(n)[:7])
def test_a_report_leaves_out_absurd_metrics(tmp_path, value):
    line = {"step": 1, "loss": value, "lr": 0.5, "valid/cer": value, "valid/samples": []}
    run = make_run(tmp_path, {"metrics.jsonl": json.dumps(line) + "\n"})
    assert b"learning rate" in render_page([RunReport(run)])
    assert all(
        abs(score) < 1 for score in scores_in(History(run.metrics).update().validation).values()
    )


def test_a_report_of_deeply_nested_files(tmp_path):
    report = RunReport(make_run(tmp_path, {"skipped.jsonl": "[" * 200_000}))
    for _ in range(200_000):  # just how deep a file may be and still parse depends on the stack
        report.facts = {"a": report.facts}
    with pytest.raises(TrainloomError, match="nested too deeply"):
        render_page([report])


def tiny(recipe):
    return configure(recipe, {"preset": "tiny"}, None, None)


def assert_refused(recipe, name, asset, cause):
    with pytest.raises(TrainloomError, match=f"The model's {name} {cause}"):
        get_spec(recipe).recipe_class()(tiny(recipe), {name: json.dumps(asset).encode()})


@pytest.mark.parametrize(
    "change", [{"picks": [0, 5]}, {"places": [0]}, {"places": [0, 9999]}, {"columns": [["x", 1]]}]
)
def test_a_robot_whose_lists_disagree(change):
    layout = {"state": CHANNEL | change, "action": CHANNEL, "delta": []}
    robot = {"fps": 10, "cameras": [], "tasks": [], "layout": layout}
    robots = {"arm": robot | {"state": SCALE, "action": SCALE}}
    assert_refused("pi0", "robots.json", robots, "does not fit")


@pytest.mark.parametrize(
    "change", [{"symbols": ["<begin>"]}, {"pace": 1e308}, {"longest": 10**400}]
)
def test_a_damaged_vocabulary(change):
    assert_refused("rwkv-tts", "vocabulary.json", VOCABULARY | change, "is damaged")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"deviation": float("nan")}, "is damaged"),
        ({"speakers": {"a": [], "b": [1]}}, "does not fit"),
    ],
)
def test_a_damaged_voice(change, cause):
    voice = VOICE | {"mean": [0] * tiny("flow-tts").mels.bins}
    assert_refused("flow-tts", "voice.json", voice | change, cause)


def test_an_absurd_clip_length():
    assets = {"alphabet.json": b'["", " "]', "clips.json": b'{"usual_seconds": -1e308}'}
    with pytest.raises(TrainloomError, match=r"clips\.json is damaged"):
        _ = AsrRecipe(tiny("asr"), assets).typical_seconds
