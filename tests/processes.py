"""Running the command line as real processes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


class Command:
    """`trainloom train ...`, through tests/driver.py."""

    def __init__(self, *words, fault="", launcher=(sys.executable,), env=(), **options):
        self._pids = tempfile.TemporaryDirectory()
        self._log = Path(self._pids.name) / "log"
        env = {**os.environ, "FAULT": fault, "PID_FOLDER": self._pids.name, **dict(env)}
        words = [word for part in words for word in (part.split() if type(part) is str else [part])]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*launcher, "-m", "tests.driver", "train", *map(str, words)],
                cwd=ROOT,
                env=env,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8")

    def alive(self):
        """Its launcher, ranks and loader workers that still run."""
        running = []
        for path in Path(self._pids.name).glob("[0-9]*"):
            try:
                if (process := psutil.Process(int(path.name))).status() != psutil.STATUS_ZOMBIE:
                    running.append(process)
            except psutil.NoSuchProcess:
                pass
        return running

    def wait_until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.output
            time.sleep(0.01)

    def finish(self, *statuses):
        """Check the exit status, and that no process is left behind. Returns the output."""
        try:
            self.wait_until(lambda: self.process.poll() is not None, 240)
            self.wait_until(lambda: not self.alive(), 10)
        finally:
            for process in self.alive():
                process.kill()
        assert self.process.returncode in (statuses or (0,)), self.output
        return self.output
