"""The released commits: their source from git history, and the runs and models that they store."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parent.parent.parent
RELEASES = {"f24398a": ("asr", "flow-tts", "rwkv-tts", "speaker", "bert", "pi0")}


def pytest_generate_tests(metafunc):
    if "released_recipe" in metafunc.fixturenames:
        cases = [(commit, name) for commit, names in RELEASES.items() for name in names]
        metafunc.parametrize(("commit", "released_recipe"), cases, scope="session")
    elif "commit" in metafunc.fixturenames:
        metafunc.parametrize("commit", RELEASES, scope="session")


@pytest.fixture(scope="session")
def checkout(commit, tmp_path_factory):
    """The files of a released commit."""
    command = ["git", "archive", commit, "src", "docs", "examples"]
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no {commit} in its git history")
    folder = tmp_path_factory.mktemp(commit)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def stored(commit, request, tmp_path_factory):
    """A folder with `data`, `runs`, `models` and `expected`. Do not change it."""
    if kept := os.environ.get("TRAINLOOM_RELEASED"):
        return Path(kept, commit).resolve()
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"stored-{commit}"
    with FileLock(folder.with_suffix(".lock")):  # the test processes share it
        if not folder.exists():
            draft = tmp_path_factory.mktemp("storing")
            for name, fixture in {"speech": "voices", "text": "prose", "robot": "episodes"}.items():
                shutil.copytree(request.getfixturevalue(fixture), draft / "data" / name)
            source = request.getfixturevalue("checkout") / "src"
            paths = {"PYTHONPATH": str(source), "TRAINLOOM_CACHE": str(draft / "cache")}
            script = [sys.executable, Path(__file__).with_name("store_runs.py"), *RELEASES[commit]]
            subprocess.run(script, cwd=draft, env=os.environ | paths, check=True)
            draft.rename(folder)
    return folder
