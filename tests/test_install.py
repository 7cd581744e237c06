"""Installing into a new environment, outside the checkout."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import torch

from tests.support import listing
from tests.tone_recogniser import ALL_BUT_THE_HEAD
from trainloom.recipes.registry import BUILT_IN

ROOT = Path(__file__).parent.parent
pytestmark = pytest.mark.full


@pytest.fixture
def run(tmp_path):
    """Runs a program of an empty environment, and returns what it wrote."""

    def run(program, *words, status=0):
        command = [tmp_path / "env" / "bin" / program, *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=clean_env)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    clean_env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    return run


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_trains_transcribes_and_names_what_it_lacks(run, source, corpus, trained, tmp_path):
    install = "pip", "install", "--constraint", ROOT / "constraints.txt"
    if source == "wheel":
        run("pip", "wheel", "--no-deps", ROOT)
        url = next(tmp_path.glob("trainloom-*.whl")).as_uri()
    else:
        url = f"git+file://localhost{ROOT}"  # older pips want a host beside an extra
    run(*install, url)
    assert run("trainloom", "--version").startswith("trainloom 0.")
    flags = "--init", trained, "--freeze", ALL_BUT_THE_HEAD, "--steps", 2
    run("trainloom", "train", "asr", corpus, "--out", "run", *flags)
    path, text = next(iter(listing(corpus).items()))
    assert run("trainloom", "transcribe", "run", path) == text + "\n"
    assert (tmp_path / "run" / "report.html").exists()
    assert "pip install fastapi uvicorn" in run("trainloom", "serve", "run", status=2)
    assert "pip install espeakng-loader" in run("trainloom", "demo", status=2)
    run(*install, f"trainloom[demo] @ {url}")
    assert "wer" in run("trainloom", "demo", "--budget", "2s")


def oldest():
    """The oldest allowed release series of each dependency except PyTorch."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["robot"]
    floors = dict(re.match(r"(.+)>=([\d.]+)", requirement).groups() for requirement in requirements)
    del floors["torch"]
    return [f"{name}=={x if '.' in x else x + '.0'}.*" for name, x in floors.items()]


@pytest.mark.parametrize("versions", [oldest(), []], ids=["oldest", "newest"])
def test_each_recipe_trains_without_our_pins(run, versions, data_for):
    run("pip", "install", f"{ROOT}[robot]", f"torch=={torch.__version__.split('+')[0]}", *versions)
    for name in BUILT_IN:
        data = data_for(name)
        run("trainloom", "train", name, data, "--out", name, "--preset", "tiny", "--steps", 3)
        run("trainloom", "eval", name, data)
