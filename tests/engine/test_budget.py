"""--budget, on a pretend clock that only steps, validations and fitting advance."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests import toy
from tests.support import metrics, run_fingerprint
from trainloom import Stopped, TrainloomError
from trainloom.engine import pacing, validation
from trainloom.engine.config.length import planned
from trainloom.engine.config.schema import Config, ScheduleConfig
from trainloom.engine.learner import Learner
from trainloom.engine.optim.schedules import lr_factor

FLAGS = {"budget": "10m", "schedule__name": "cosine", "model__dropout": 0.2}


class Clock:
    def __init__(self, monkeypatch):
        self.now, self.factor, self.fitting, self.validating = 0.0, 1, 0, 3
        monkeypatch.setattr(pacing, "now", lambda: self.now)
        self.slow_down(monkeypatch, Learner, "update", lambda: 3 * self.slowness())
        self.slow_down(monkeypatch, toy.Toy, "score", lambda: self.validating * self.slowness())
        self.slow_down(monkeypatch, toy.Toy, "encode", lambda: self.fitting)

    def slowness(self):
        return self.factor if self.now > 300 else 1

    def slow_down(self, monkeypatch, owner, name, seconds):
        original = getattr(owner, name)

        def slow(*args, **kwargs):
            self.now += seconds()
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, name, slow)


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def settings(run):
    return yaml.safe_load((run / "config.yaml").read_bytes())


@pytest.mark.parametrize(
    "changes",
    [{}, {"factor": 1.5}, {"factor": 0.67}, {"fitting": 200}, {"validating": 40}],
    ids=str,
)
def test_it_is_met_and_the_config_reproduces_the_run(data, run, tmp_path, clock, changes):
    vars(clock).update(changes)
    toy.train(data, run, **FLAGS)
    assert clock.now == pytest.approx(600, rel=0.05)
    assert metrics(run)[-1]["step"] == settings(run)["steps"]
    assert metrics(run)[-1]["lr"] < 1e-3 * 0.02
    clock.factor = 5
    toy.train(data, tmp_path / "again", file=run / "config.yaml")
    assert run_fingerprint(tmp_path / "again") == run_fingerprint(run)


def test_it_leaves_room_for_tuning_inference(data, run, clock, monkeypatch):
    clock.slow_down(monkeypatch, toy.Toy, "calibrate", lambda: 90)
    monkeypatch.setattr(toy.Toy, "calibration_seconds", lambda *_: 90)
    toy.train(data, run, **FLAGS)
    assert clock.now == pytest.approx(600, rel=0.05)


def test_long_preparing_leaves_a_quarter_and_is_named(data, run, clock):
    clock.fitting = 900
    assert "will end" in toy.train(data, run, **FLAGS)
    assert clock.now - 900 == pytest.approx(150, abs=20)


@pytest.mark.parametrize("stale_yaml", [False, True])
def test_a_resume_keeps_decisions_made_after_its_checkpoint(data, run, tmp_path, clock, stale_yaml):
    clock.factor, flags = 1.5, FLAGS | {"checkpoint__every_steps": 20, "checkpoint__keep": 99}
    with pytest.raises(Stopped):
        toy.train(data, run, stop_after=5, **flags)
    first_yaml = (run / "config.yaml").read_bytes()
    with pytest.raises(Stopped):
        toy.train(data, run, stop_after=125, **flags)
    decided = settings(run)["planned_steps"]
    assert max(map(int, decided)) > 80
    for folder in sorted((run / "checkpoints").iterdir()):  # as if a kill had lost the later ones
        if int(folder.name[5:]) > 80:
            folder.rename(tmp_path / folder.name)
    if stale_yaml:
        (run / "config.yaml").write_bytes(first_yaml)
    clock.factor = 1
    toy.train(data, run, **flags)
    assert decided.items() < settings(run)["planned_steps"].items()
    last = json.loads((max((run / "checkpoints").iterdir()) / "state.json").read_bytes())
    assert last["state"]["seconds"] == pytest.approx(600, rel=0.05)
    toy.train(data, tmp_path / "again", file=run / "config.yaml")
    assert run_fingerprint(tmp_path / "again") == run_fingerprint(run)


def test_another_length_drops_the_decisions(data, run, tmp_path, clock):
    toy.train(data, run, **FLAGS)
    toy.train(data, tmp_path / "short", file=run / "config.yaml", steps=7)
    assert (
        settings(tmp_path / "short")["planned_steps"],
        metrics(tmp_path / "short")[-1]["step"],
    ) == ({}, 7)
    with pytest.raises(TrainloomError, match="planned-steps cannot have x=9"):
        toy.train(data, tmp_path / "bad", planned_steps="x=9")


@given(
    st.sampled_from(["linear", "cosine", "warmup-stable-cosine"]),
    st.lists(st.tuples(st.floats(0, 1), st.integers(1, 400)), min_size=1, max_size=4),
)
def test_a_revision_alters_no_past_step_and_the_rate_still_only_falls(name, revisions):
    config, step = planned(Config(schedule=ScheduleConfig(name=name)), 0, 300), 0
    for share, left in revisions:
        if config.steps - step < 2:
            break
        step += 1 + int(share * (config.steps - step - 2))
        before, config = config, planned(config, step, step + left)
        for past in range(1, step + 1):
            assert lr_factor(config, past) == lr_factor(before, past)
            assert validation.is_due(config, past) == validation.is_due(before, past)
    factors = [lr_factor(config, step) for step in range(config.steps)]
    assert factors == sorted(factors, reverse=True)
    due = sum(validation.is_due(config, step + 1) for step in range(config.steps))
    assert 1 <= due <= validation.VALIDATIONS
