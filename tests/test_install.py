"""Installing into a new environment, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import listing

ROOT = Path(__file__).parent.parent


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_trains_transcribes_and_names_what_it_lacks(source, corpus, tmp_path):
    def run(program, *words, status=0):
        command = [tmp_path / "env" / "bin" / program, *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=alone)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    alone = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    install = "pip", "install", "--constraint", ROOT / "constraints.txt"
    if source == "wheel":
        run("pip", "wheel", "--no-deps", ROOT)
        url = next(tmp_path.glob("trainloom-*.whl")).as_uri()
    else:
        url = f"git+file://localhost{ROOT}"  # older pips want a host beside an extra
    run(*install, url)
    assert run("trainloom", "--version").startswith("trainloom 0.")
    run("trainloom", "train", "asr", corpus, "--out", "run", "--preset", "tiny", "--steps", 250)
    path, text = next(iter(listing(corpus).items()))
    assert run("trainloom", "transcribe", "run", path) == text + "\n"
    assert (tmp_path / "run" / "report.html").exists()
    assert "pip install fastapi uvicorn" in run("trainloom", "serve", "run", status=2)
    assert "pip install espeakng-loader" in run("trainloom", "demo", status=2)
    run(*install, f"trainloom[demo] @ {url}")
    assert "wer" in run("trainloom", "demo", "--budget", "2s")
