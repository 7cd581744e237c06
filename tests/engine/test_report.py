"""`report.html`, and the model card."""

import json
import re

import numpy as np
import pytest
import soundfile
import yaml
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st

from tests import toy
from tests.support import make, metrics, tones, train
from trainloom import Stopped
from trainloom.engine.report import charts, history
from trainloom.engine.report.remarks import remarks
from trainloom.engine.report.samples import marked
from trainloom.engine.reporter import format_throughput
from trainloom.recipes.asr.recipe import AsrRecipe

MARKUP = '<img src=x onerror="alert(1)">'


def page(run):
    return (run / "report.html").read_text(encoding="utf-8")


def written(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")
    return history.History(path).update()


def test_each_validation_and_a_stop_refresh_it(data, run, monkeypatch):
    seen, score = [], toy.Toy.score

    def peek(self, *args):
        seen.extend(
            re.findall(r"<td>(\d+ of 12)", page(run)) if (run / "report.html").exists() else []
        )
        return score(self, *args)

    monkeypatch.setattr(toy.Toy, "score", peek)
    with pytest.raises(Stopped):
        toy.train(data, run, stop_after=8, validation__every_steps=3)
    assert "8 of 12" in page(run)
    toy.train(data, run)
    assert seen == ["3 of 12", "8 of 12", "9 of 12"]
    assert f"{min(line.get('valid/loss', 9) for line in metrics(run)):.3f}" in page(run)


def test_runs_compare_by_the_settings_that_differ(cli, data, tmp_path):
    runs = [tmp_path / name / "run" for name in "ab"]
    for run, lr in zip(runs, (0.01, 0.03), strict=True):
        toy.train(data, run, optim__lr=lr)
    cli("report", *runs, "--out", tmp_path / "report.html")
    table = re.search(r'(?s)<table id="differing">.*?</table>', page(tmp_path))[0]
    words = re.sub(r"<.*?>|●|best", " ", table).split()
    assert words == ["a/run", "b/run", "--optim.lr", "0.01", "0.03"]
    numbers = data.read_bytes()
    assert f"kept as {data}.1.bak" in cli("report", runs[0], "--out", data)[1]
    assert data.with_name(f"{data.name}.1.bak").read_bytes() == numbers
    assert "is not a run" in cli("report", tmp_path, status=2)[1]


def test_users_text_stays_text(cli, data, run):
    toy.train(data, run, validation__share=0)
    odd = {"where": MARKUP, "why": MARKUP}
    line = {"step": 12, "valid/samples": [odd], "valid/outliers": [odd], f"valid/{MARKUP}": 1}
    written(run / "metrics.jsonl", [line | {"valid/remarks": [MARKUP]}])
    make(run, {"skipped.jsonl": json.dumps(odd), "samples/step-00000012/1.txt": MARKUP})
    cli("report", run)
    assert "<img" not in page(run)
    assert page(run).count("&lt;img") == 11


def test_a_report_that_cannot_be_written_does_not_stop_training(data, run):
    with pytest.raises(Stopped):
        toy.train(data, run, stop_after=2)
    make(run, {"report.html": "my notes"})
    assert "not up to date" in toy.train(data, run)
    assert (page(run), metrics(run)[-1]["step"]) == ("my notes", 12)


def test_a_long_history_keeps_its_size_its_sums_and_its_spikes(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "BLOCK_BYTES", 5000)
    losses = np.random.default_rng(0).random(5000)
    losses[1234] = 99
    lines = [{"step": step, "loss": loss} for step, loss in enumerate(losses.tolist(), 1)]
    at_once = written(path := tmp_path / "m.jsonl", lines).curves["loss"]
    text, growing = path.read_bytes(), history.History(path)
    for end in (0, 1001, 70_003, len(text)):  # in the middle of lines
        path.write_bytes(text[:end])
        curve = growing.update().curves["loss"]
    assert history.MAX_POINTS / 2 < len(curve.steps) <= history.MAX_POINTS
    assert curve.means == pytest.approx(at_once.means)
    assert (curve.sums.sum(), curve.highs.max()) == pytest.approx((losses.sum(), 99))


@given(st.lists(st.floats(-(2.0**100), 2.0**100, width=32), min_size=1, max_size=9), st.booleans())
def test_any_curve_stays_inside_its_chart(values, log):
    (curve := history.Curve()).extend(np.arange(1.0, len(values) + 1), np.array(values))
    chart = charts.chart("", {0: curve}, log)
    assert all(0 <= y <= charts.HEIGHT for _, y, _ in chart.lines[0].dots)
    assert 1 < len(chart.y_ticks) < 16


@pytest.mark.parametrize(
    ("scores", "more", "expected"),
    [
        ([5, 4, 3, 2, 2, 2], {}, []),
        ([5, 2, 3, 2, 3, 3], {}, []),
        ([5, 4, 2, 3, 4, 5], {}, ["best at about step 3"]),
        ([5, 4, 2, 3, 4, 5], {"valid/loss": 1}, []),
        ([1] * 6, {"data_seconds": 1, "model_seconds": 3}, ["waits for data 25%"]),
        ([1] * 6, {"data_seconds": 1, "model_seconds": 30, "skipped_updates": 0}, []),
        ([1] * 6, {"skipped_updates": 2}, ["Skipped 12 updates"]),
    ],
)
def test_remarks(scores, more, expected, tmp_path):
    lines = [{"step": s, "loss": 1 / s, "valid/cer": x, **more} for s, x in enumerate(scores, 1)]
    actual = list(remarks(written(tmp_path / "m.jsonl", lines), "cer", False, 0))
    assert all(part in remark for part, remark in zip(expected, actual, strict=True))


@pytest.mark.parametrize("silent", [True, False])
def test_only_a_silent_recogniser_is_called_blank(corpus, run, monkeypatch, silent):
    evaluate = AsrRecipe.evaluate

    def scripted(*args):
        records = evaluate(*args)
        return [
            record._replace(prediction="" if silent else record.reference) for record in records
        ]

    monkeypatch.setattr(AsrRecipe, "evaluate", scripted)
    train("asr", corpus, run, 1)
    assert ("all blanks" in page(run)) == silent


def test_throughput_of_audio_is_a_multiple_of_real_time(data, trained, run):
    assert format_throughput(5.2, "seconds") == "5× real time"
    assert format_throughput(0.4, "seconds") == "0.4× real time"
    assert format_throughput(1234.0, "tokens") == "1,234 tokens/s"
    assert "throughput, × real time" in page(trained)
    toy.train(data, run)
    assert "throughput, in examples/s" in page(run)


@given(st.text("ab ", max_size=12), st.text("ab ", max_size=12))
def test_marking_keeps_both_texts_and_marks_only_differences(reference, prediction):
    sides = marked({"reference": reference, "prediction": prediction}).values()
    assert ["".join(text for text, _ in side) for side in sides] == [reference, prediction]
    assert any(differs for side in sides for _, differs in side) == (reference != prediction)


def test_the_card_is_the_hubs_kind_and_names_no_folder(corpus, trained):
    text = (trained / "model" / "README.md").read_text(encoding="utf-8")
    assert ModelCard(text).data.pipeline_tag == "automatic-speech-recognition"
    assert yaml.safe_load(text.split("---")[1])["library_name"] == "trainloom"
    assert re.search(rf"cer +{metrics(trained)[-1]['valid/cer']:.2%}", text)
    assert re.search(r"--optim.ema-decay +0.9\n", text)
    assert corpus.name in text
    assert str(corpus.parent) not in text


def test_the_card_cuts_relative_paths_too(data, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.train(data, tmp_path / "client" / "base")
    toy.train(data, run, init="client/base")
    assert re.search(r"--init +base\n", (run / "model" / "README.md").read_text(encoding="utf-8"))


def test_a_recognisers_samples_have_their_audio(corpus, run):
    train("asr", corpus, run, 1, "--valid", corpus)
    for number, sample in enumerate(metrics(run)[-1]["valid/samples"], 1):
        samples, _ = soundfile.read(run / "samples" / "step-00000001" / f"sample{number}.wav")
        assert samples == pytest.approx(tones(sample["reference"]), abs=0.02)
    assert page(run).count("<th>recording<td><audio") == 3
