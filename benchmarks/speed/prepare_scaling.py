"""`trainloom prepare` on a corpus and on ten times as much, with an empty cache and a full one."""

import argparse
import os
import tempfile
from pathlib import Path

import soundfile

from benchmarks.common import clips_of, machine, measured, write_manifest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    clips = clips_of(parser.parse_args().corpus, "train")
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        rows, seconds = [], 0
        for copy in range(10):  # each a little quieter, so that the cache sees new audio
            for index, clip in enumerate(clips):
                samples, rate = soundfile.read(clip.audio)
                rows.append((Path(scratch, f"{copy}-{index}.wav"), clip.text))
                soundfile.write(rows[-1][0], samples * (1 - copy / 50), rate)
                seconds += len(samples) / rate / 10
        os.sync()
        for copies in (1, 10):
            os.environ["TRAINLOOM_CACHE"] = f"{scratch}/cache-{copies}"
            manifest = write_manifest(Path(scratch, f"{copies}.jsonl"), rows[: copies * len(clips)])
            for start in ("first", "second"):
                _, took, megabytes = measured("prepare", "asr", manifest)
                print(
                    f"{copies * seconds / 3600:.1f} hours, {start} start: {took:.2f} s, "
                    f"{copies * seconds / took:,.0f}x real time, {megabytes:,.0f} MB"
                )


if __name__ == "__main__":
    main()
