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
    """Concatenate clips up to `seconds`. Returns those used, and the end time of each."""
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
        for name, flags in {"greedy": ("--decode.lm", "none"), "language model": ()}.items():
            runs = [measured("transcribe", args.run, audio, *flags)[1:] for _ in range(3)]
            took, megabytes = np.median(runs, axis=0)
            print(f"{name}: {took:.1f} s, {ends[-1] / took:,.0f}x real time, {megabytes:,.0f} MB")

        # Accuracy is taken on speech that the model was not trained on.
        clips, ends = join(clips_of(args.corpus, "test"), audio, np.inf)
        manifest = write_manifest(Path(scratch, "a.jsonl"), [(c.audio, c.text) for c in clips])
        by_clip = json.loads(trainloom("eval", args.run, manifest, "--json"))
        reference = normalize(" ".join(clip.text for clip in clips))
        prediction = trainloom("transcribe", args.run, audio).strip()
        for metric, error_rate in {"cer": jiwer.cer, "wer": jiwer.wer}.items():
            joined = error_rate(reference, prediction)
            print(f"{metric.upper()}: {joined:.2%} as one file, {by_clip[metric]:.2%} clip by clip")

        # Every tenth line is replaced by one that is not in the recording.
        others = iter(clips_of(args.corpus, "train"))
        lines = [next(others).text if index % 10 == 5 else c.text for index, c in enumerate(clips)]
        text.write_text("\n".join(lines), encoding="utf-8")
        trainloom("segment", args.run, audio, text, "--out", out)
        rows = (out / "metadata.csv").read_text(encoding="utf-8-sig").splitlines()[1:]
        times = np.array([row.split(",")[-2:] for row in rows], float)
        num_correct, kept_characters = 0, 0
        for cut, (start, end) in zip(clips_of(out, "train"), times, strict=True):
            index = ends.searchsorted((start + end) / 2)
            text_matches = cut.text in " ".join(clips[index].text.split())
            num_correct += (
                text_matches and start > np.append(0, ends)[index] - 0.3 and end < ends[index] + 0.3
            )
            kept_characters += len(cut.text) * text_matches
        spoken = sum(len(clip.text) for index, clip in enumerate(clips) if index % 10 != 5)
        print(f"segment: {num_correct} of {len(times)} clips are right")
        print(f"they hold {kept_characters / spoken:.1%} of the spoken text")


if __name__ == "__main__":
    main()
