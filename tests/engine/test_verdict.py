"""The conclusion at the top of a report, and the model that it is about."""

import math
import re
import shlex
from pathlib import Path

import pytest
import torch

from tests import toy
from tests.support import RecordingReporter, make
from trainloom import Stopped
from trainloom.engine.report.page import RunReport, render_page
from trainloom.engine.reporter import Scores
from trainloom.engine.runs.run import Run
from trainloom.engine.runs.saved_model import open_model


@pytest.fixture
def scripted(data, monkeypatch):
    """Trains a run whose validations have these losses."""

    def train(run, losses, **flags):
        values = iter(losses)
        baselines = {"guessing": {"loss": 9.0}}
        monkeypatch.setattr(
            toy.Toy, "score", lambda *_: Scores({"loss": next(values)}, baselines=baselines)
        )
        flags = {"steps": 10 * len(losses), "validation__every_steps": 10, **flags}
        toy.train(data, run, **flags)
        return RunReport(Run(run))

    return train


def weights(path):
    return open_model(path, RecordingReporter()).weights()


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([6, 5, 4, 3, 2, 1], "1.000 .guessing: 9.000.*still improving.*last step, 60.*More time"),
        ([6, 3, 2, 2, 2, 2], "2.000 .*levelled off.*last step, 60.*More data"),
        ([6, 2, 3, 4, 5, 6], "2.000 .*overfit.*that of step 20 of 60.*More data"),
        ([math.nan] * 3, "no validation score.*last step, 30"),
    ],
)
def test_it_gives_the_score_the_trend_the_model_and_one_cure(scripted, run, losses, expected):
    verdict = scripted(run, losses).verdict
    assert re.search(expected, " ".join([*verdict.sentences, verdict.advice.text]))
    assert verdict.sentences[0] in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("keep_best", "step"), [(True, 20), (False, 40)])
def test_an_overfitted_run_gives_its_best_weights(scripted, run, keep_best, step):
    flags = {} if keep_best else {"validation__keep_best": False}
    verdict = scripted(run, [6, 2, 3, 4], **flags).verdict
    kept = weights(run / "checkpoints" / f"step-{step:08d}")
    torch.testing.assert_close(weights(run), kept, rtol=0, atol=0)
    assert ("Step 20 scored better" in verdict.sentences[-1]) != keep_best


def test_an_overfitted_run_goes_on_from_its_model(scripted, run, tmp_path):
    *_, parent, _, start, _, steps, _, out = shlex.split(scripted(run, [1, 2, 3]).verdict.going_on)
    fork = scripted(Path(out), [1] + [5] * 5, parent=parent, schedule__start=start, steps=steps)
    torch.testing.assert_close(weights(Path(out)), weights(run), rtol=0, atol=0)
    assert fork.verdict.baselines["when it was forked"] == 1


@pytest.mark.parametrize("schedule", ["cosine", "constant"])
def test_a_fork_that_gets_worse_keeps_the_weights_that_it_was_given(
    scripted, run, tmp_path, schedule
):
    scripted(run, [3, 2], schedule__name=schedule)
    fork = scripted(tmp_path / "fork", [2.5, 4, 5], parent=str(run), steps=40)
    torch.testing.assert_close(weights(tmp_path / "fork"), weights(run), rtol=0, atol=0)
    assert (fork.verdict.step, fork.verdict.score) == (20, 2.5)


def test_many_bad_rows_come_before_other_cures(scripted, run):
    scripted(run, [3, 2, 1])
    make(run, {"skipped.jsonl": '{"where": "a", "why": "b"}\n' * 5})
    assert "Fixing the 5 examples" in RunReport(Run(run)).verdict.advice.text


def test_an_unfinished_run_says_so(data, run):
    with pytest.raises(Stopped):
        toy.train(data, run, stop_after=2)
    assert "unfinished, at step" in RunReport(Run(run)).verdict.sentences[-1]


@pytest.mark.parametrize(("other", "best"), [(1, "b"), (3, "a"), (2, None)])
def test_a_comparison_marks_the_better_run(scripted, tmp_path, other, best):
    page = render_page([scripted(tmp_path / "a", [2]), scripted(tmp_path / "b", [other])]).decode()
    assert set(re.findall(r'(\w)</bdi> <span class="best">', page)) == {best} - {None}
    assert "different data" not in page
