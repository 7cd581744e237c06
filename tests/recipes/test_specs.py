"""The built-in recipes' specs."""

import dataclasses
import subprocess
import sys
from collections.abc import Mapping

import pytest
import yaml

from tests.support import run_fingerprint, train
from trainloom import override
from trainloom.engine.config import settings
from trainloom.recipes.configure import configure
from trainloom.recipes.registry import BUILT_IN
from trainloom.recipes.spec import Lazy, force


def test_every_part_loads(recipe):
    spec = BUILT_IN[recipe]
    parts = [*vars(spec).values(), *spec.importers, *spec.exporters.values()]
    loaded = [force(part) for part in parts if isinstance(part, Lazy)]
    assert all(callable(part) or isinstance(part, Mapping) for part in loaded)
    assert issubclass(spec.recipe_class(), spec.reader_class())
    for names in spec.command_settings.values():
        assert all(settings.expand([name], type(spec.default_preset())) for name in names)


def test_checking_cached_data_imports_no_torch(data_for, cli):
    lines = [["check", name, str(data_for(name))] for name, spec in BUILT_IN.items() if spec.reader]
    for words in lines:
        cli(*words)
    program = (
        f"import sys; from trainloom.cli.main import main; assert not any(map(main, {lines}));"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("change", ["edited", "removed"])
def test_a_run_goes_on_with_its_old_command_whatever_happens_to_its_preset(
    change, corpus, tmp_path, monkeypatch, cli
):
    whole, run = (
        train("asr", corpus, tmp_path / "whole", 4),
        train("asr", corpus, tmp_path / "a", 2),
    )
    edits = {"model.width": 48, "optim.lr": 1, "batch.length": 3, "augment.stretch": 0, "epochs": 7}
    presets = {"small": override(BUILT_IN["asr"].default_preset(), edits)}
    if change == "edited":
        presets["tiny"] = presets["small"]
    monkeypatch.setitem(BUILT_IN, "asr", dataclasses.replace(BUILT_IN["asr"], presets=presets))
    assert run_fingerprint(train("asr", corpus, run, 4))[1] == run_fingerprint(whole)[1]
    assert cli("eval", run, corpus)[0] == cli("eval", whole, corpus)[0]
    cli(
        "train", "asr", corpus, "--from", run, "--preset=tiny", "--steps=5", "--out", tmp_path / "b"
    )


def test_an_earlier_runs_config_gains_nothing_from_todays_preset(tmp_path):
    written = yaml.safe_load(settings.to_yaml(configure("asr", {}, None, None)))
    del written["features"]["level"], written["decode"]["lm"], written["hold_out_speakers"]
    (file := tmp_path / "config.yaml").write_text(yaml.safe_dump(written), encoding="utf-8")
    config = configure("asr", {}, file, None)
    assert (config.features.level, config.decode.lm, config.hold_out_speakers) == (
        None,
        None,
        False,
    )
