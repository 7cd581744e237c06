import random
import subprocess
import sys
import time

from tests.support import checkpoints, result


def test_sigkill_several_times_gives_the_same_bits(corpus, tmp_path):
    def command(run):
        flags = "--preset tiny --steps 150 --checkpoint.every-steps 7 --log.every-steps 3"
        flags += " --model.dropout 0.1 --optim.ema-decay 0.9 --validation.every-steps 20"
        words = ["-m", "trainloom", "train", "asr", corpus, "--out", run, *flags.split()]
        return [sys.executable, *words]

    subprocess.run(command(tmp_path / "whole"), check=True)
    run, rng = tmp_path / "killed", random.Random(0)
    for step in (0, 20, 50, 90):
        with subprocess.Popen(command(run)) as process:
            while not (run / "config.yaml").exists() or max([0, *checkpoints(run)]) < step:
                assert process.poll() is None
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
        assert not (run / "model").exists()
    subprocess.run(command(run), check=True)
    assert result(run) == result(tmp_path / "whole")
