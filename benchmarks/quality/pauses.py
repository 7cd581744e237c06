"""Words from ten minutes without speech, and the errors on a split's clips joined with pauses.

The sounds are made otherwise than those that training adds.
"""

import argparse
import json
import tempfile
from pathlib import Path

import jiwer
import numpy as np
import soundfile

from benchmarks.common import clips_of, machine, trainloom
from trainloom.audio.decode import read_audio
from trainloom.text.normalize import normalize

RATE = 16_000


def without_speech(rng):
    time, white = np.arange(600 * RATE) / RATE, rng.standard_normal(600 * RATE)
    pink = np.fft.irfft(np.fft.rfft(white) / np.arange(1, len(white) // 2 + 2) ** 0.5)
    return {
        "silence": 0 * white,
        "faint hiss": 1e-3 * white,
        "loud hiss": 0.05 * white,
        "pink noise": 0.03 * pink / pink.std(),
        "hum": 0.1 * np.sin(2 * np.pi * 50 * time) + 0.03 * np.sin(2 * np.pi * 150 * time),
        "buzz and hiss": 0.02 * np.sign(np.sin(2 * np.pi * 60 * time)) + 1e-3 * white,
        "hiss that swells": 0.01 * white * (1.1 + np.sin(time)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("run")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    args, flags = parser.parse_known_args()
    print(machine())
    rng, clips = np.random.default_rng(0), clips_of(args.corpus, args.split)
    sounds = without_speech(rng)
    parts = [
        part
        for clip in clips
        for part in (
            read_audio(Path(clip.audio)).resampled(RATE),
            np.zeros(round(rng.uniform(0.3, 2) * RATE)),
        )
    ]
    joined = {"pauses of silence": (speech := np.concatenate(parts))}
    joined["hiss throughout"] = speech + rng.normal(0, 1e-3, len(speech))
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{name}.wav") for name in sounds | joined]
        for path, samples in zip(paths, (sounds | joined).values(), strict=True):
            soundfile.write(path, samples.clip(-1, 1), RATE)
        texts = trainloom("transcribe", args.run, *paths, *flags).splitlines()
    scoring = "--corpus.score-on", args.split, "--json"
    by_clip = json.loads(trainloom("eval", args.run, args.corpus, *scoring, *flags))
    reference = normalize(" ".join(clip.text for clip in clips))
    for name, text in zip(sounds | joined, texts, strict=True):
        if name in sounds:
            print(f"{name}: {len(text.split())} words")
        else:
            print(f"{name}: CER {jiwer.cer(reference, text):.2%}, by clip {by_clip['cer']:.2%}")


if __name__ == "__main__":
    main()
