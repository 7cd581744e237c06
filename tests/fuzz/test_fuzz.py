"""Every input ends in a result or a TrainloomError, within the harness's caps."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fuzz import seeds
from tests.fuzz.targets import TARGETS
from tests.support import make

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(sys.platform != "linux", reason="atheris is only installed on Linux"),
]
SECONDS, SEED = os.environ.get("FUZZ_SECONDS", "7"), os.environ.get("FUZZ_SEED", "1")


def fuzz(target, folder, *flags):
    """The inputs that failed, by name, and the log."""
    command = [sys.executable, "-m", "tests.fuzz.harness", target, folder, f"-seed={SEED}", *flags]
    # A child inherits its parent's peak memory, which libFuzzer reads, so a shell stands between.
    command = ["sh", "-c", '"$@"; exit $?', "sh", *command]
    process = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, errors="replace"
    )
    findings = {path.name: path.read_bytes() for path in folder.glob("findings/*")}
    assert findings or process.returncode == 0, process.stderr
    return findings, process.stderr


@pytest.mark.parametrize("target", [name for name in TARGETS if name != "planted"])
def test_target(target, tmp_path):
    getattr(seeds, target)(tmp_path / "files")
    findings, log = fuzz(target, tmp_path, f"-max_total_time={SECONDS}")
    assert not findings, f"See {tmp_path / 'findings'}\n" + re.sub(r"(?m)^#\d+\t.*\n", "", log)
    of_seeds, at_end = map(int, re.findall(r"(?:INITED|DONE) +cov: (\d+)", log))
    assert 50 < of_seeds < at_end


def test_a_planted_exception_is_found(tmp_path):
    make(tmp_path, {"files/a.yaml": "steps: 5\n"})
    findings, log = fuzz("planted", tmp_path, "-runs=3000")
    ((name, data),) = findings.items()
    assert name.startswith("KeyError")
    assert b"-1" in data
    assert "KeyError: 'planted'" in log


@pytest.mark.parametrize(
    ("fault", "cap", "finding"),
    [("hang", "-timeout=1", "timeout-"), ("hoard", "-rss_limit_mb=300", "oom-")],
)
def test_the_caps_hold(tmp_path, fault, cap, finding):
    make(tmp_path, {"files/a.yaml": "steps: 5\n", "corpus/planted": f"a.yaml\n{fault}: 1\n"})
    (name,), _ = fuzz("planted", tmp_path, "-runs=0", cap)
    assert name.startswith(finding)
