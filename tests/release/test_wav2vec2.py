"""A released version had its own code for wav2vec2, with other names for the tensors."""

import os
import shutil
import subprocess
import sys

import pytest
import torch

from tests.recipes.asr.models import FAMILIES, log_probs, save_random
from tests.support import metrics

FLAGS = "--steps 4 --batch.size 4 --checkpoint.every-steps 2 --log.every-steps 1 --model.dropout 0"
FLAGS += " --freeze blocks.0.query --optim.lr-by-module head=1e-2,blocks.1=1e-3"
FLAGS += " --optim.ema-decay 0.5 --hardware.precision fp32"


@pytest.mark.full
@pytest.mark.parametrize("name", ["wav2vec2", "mms", "hubert"])
def test_its_runs_resume_and_its_models_open(checkout, cli, corpus, tmp_path, name):
    save_random(FAMILIES[name][0], tmp_path / "base", **FAMILIES[name][1])
    old, new = tmp_path / "old", tmp_path / "new"
    words = ["train", "asr", corpus, "--init", tmp_path / "base", *FLAGS.split()]
    env = os.environ | {"PYTHONPATH": str(checkout / "src"), "TRAINLOOM_CACHE": str(tmp_path / "c")}
    subprocess.run([sys.executable, "-m", "trainloom", *words, "--out", old], env=env, check=True)

    shutil.copytree(old, new, ignore=shutil.ignore_patterns("model", "step-00000004"))
    assert "resuming after step 2" in cli(*words, "--out", new)[1]
    losses = [[line["loss"] for line in metrics(run)] for run in (old, new)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)
    paths = [corpus / "0.wav", corpus / "1.wav"]
    torch.testing.assert_close(log_probs(new, paths), log_probs(old, paths), atol=0.01, rtol=0)
    tuning = "train", "asr", corpus, "--init", old, "--steps", 1, "--out", tmp_path / "tuned"
    assert "not loaded" not in cli(*tuning)[1]
