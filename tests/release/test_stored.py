"""What a released version stored opens, scores and resumes as it did."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import metrics
from trainloom.audio.mel import Mel
from trainloom.models.codecs.pretrained import PretrainedCodec
from trainloom.models.speaker_encoder import SpeakerEncoder


@pytest.fixture
def expected(stored, released_recipe, tmp_path, monkeypatch):
    """Inside a copy of the recipe's run and its data."""
    for name in ("data", f"runs/{released_recipe}"):
        shutil.copytree(stored / name, tmp_path / name, copy_function=shutil.copyfile)
    for folder in tmp_path.rglob("*/"):
        folder.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    return json.loads((stored / "expected" / f"{released_recipe}.json").read_bytes())


@pytest.mark.full
def test_a_model_scores_as_it_did(stored, released_recipe, expected, cli):
    model, data = stored / "models" / released_recipe, expected["command"][2]
    scores = json.loads(cli("eval", model, data, "--json")[0])
    assert {name: scores[name] for name in expected["eval"]} == pytest.approx(
        expected["eval"], rel=1e-3
    )


@pytest.mark.full
def test_a_run_resumes_to_its_losses(released_recipe, expected, cli, tmp_path):
    run, step = tmp_path / "runs" / released_recipe, expected["stopped_at"]
    assert f"resuming after step {step}" in cli(*expected["command"], "--out", run)[1]
    # Only two, since training magnifies the rounding of another CPU.
    losses = [line["loss"] for line in metrics(run)[step : step + 2]]
    assert losses == pytest.approx(expected["next_losses"][:2], rel=5e-3)
    assert (run / "model" / "model.safetensors").exists()


def test_encoders_keep_the_names_that_stored_data_digests_hold():
    assert repr(Mel()) == "Mel(sample_rate=16000, bins=80, fft=1024, hop=256, floor=0.001)"
    assert repr(SpeakerEncoder("a", 1, b"")) == "SpeakerEncoder(asset='a', digest=1)"
    codec = PretrainedCodec("a", 1, 2, 3, Path())
    assert repr(codec) == "PretrainedCodec(kind='a', digest=1, size=2, sample_rate=3)"
