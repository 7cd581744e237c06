"""`transcribe` and `segment` on an hour-long file, made of a corpus's training clips end to end."""

import argparse
import json
import tempfile
from pathlib import Path

import jiwer
import numpy as np
import soundfile

from benchmarks.common import clips_of, machine, measured, trainloom, write_manifest
from trainloom.text.normalize import normalize


def join(clips, path, seconds):
    """The clips that were used, and when each ends."""
    ends = []
    with soundfile.SoundFile(path, "w", soundfile.info(clips[0].audio).samplerate, 1) as file:
        while file.frames < seconds * file.samplerate and len(ends) < len(clips):
            file.write(soundfile.read(clips[len(ends)].audio)[0])
            ends.append(file.frames / file.samplerate)
    return clips[: len(ends)], np.array(ends)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("corpus", type=Path, help="a folder with train/ and test/")
    args = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        audio, text, out = Path(scratch, "a.wav"), Path(scratch, "a.txt"), Path(scratch, "out")
        _, ends = join(clips_of(args.corpus, "train"), audio, 3600)
        for name, flags in {"greedy": (), "language model": ("--decode.lm", args.corpus)}.items():
            runs = [measured("transcribe", args.run, audio, *flags)[1:] for _ in range(3)]
            took, megabytes = np.median(runs, axis=0)
            print(f"{name}: {took:.1f} s, {ends[-1] / took:,.0f}x real time, {megabytes:,.0f} MB")

        # Accuracy is taken on speech that the model has not heard.
        clips, ends = join(clips_of(args.corpus, "test"), audio, np.inf)
        manifest = write_manifest(Path(scratch, "a.jsonl"), [(c.audio, c.text) for c in clips])
        apart = json.loads(trainloom("eval", args.run, manifest, "--json"))["cer"]
        said = normalize(" ".join(clip.text for clip in clips))
        joined = jiwer.cer(said, trainloom("transcribe", args.run, audio).strip())
        print(f"test CER: {joined:.2%} as one file, {apart:.2%} clip by clip")

        # Every tenth line is replaced by one that is not in the recording.
        others = iter(clips_of(args.corpus, "train"))
        lines = [next(others).text if at % 10 == 5 else c.text for at, c in enumerate(clips)]
        text.write_text("\n".join(lines), encoding="utf-8")
        trainloom("segment", args.run, audio, text, "--out", out)
        rows = (out / "metadata.csv").read_text(encoding="utf-8-sig").splitlines()[1:]
        times = np.array([row.split(",")[-2:] for row in rows], float)
        inside, kept = 0, 0
        for cut, (start, end) in zip(clips_of(out, "train"), times, strict=True):
            at = ends.searchsorted((start + end) / 2)
            right = cut.text in " ".join(clips[at].text.split())
            inside += right and start > np.append(0, ends)[at] - 0.3 and end < ends[at] + 0.3
            kept += len(cut.text) * right
        spoken = sum(len(clip.text) for at, clip in enumerate(clips) if at % 10 != 5)
        print(f"segment: {inside} of {len(times)} clips are right")
        print(f"they hold {kept / spoken:.1%} of the text that is said")


if __name__ == "__main__":
    main()
