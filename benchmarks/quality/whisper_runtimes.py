"""Each export of a tuned Whisper in its runtime, on a split's clips joined with pauses."""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path

import jiwer
import numpy as np
import soundfile

import trainloom
from benchmarks.common import clips_of, machine, write_manifest
from benchmarks.peers.whisper_runtimes import RUNTIMES
from trainloom.audio.decode import read_audio
from trainloom.text.normalize import normalize

RATE, LOOP = 16_000, 4  # so many copies of a word or phrase in a row count as a loop


def joined(clips, minutes):
    """The first clips, each followed by a pause of 0.3 to 2 s, under faint hiss."""
    rng, parts, used = np.random.default_rng(0), [], []
    for clip in clips:
        if sum(map(len, parts)) < 60 * minutes * RATE:
            pause = np.zeros(round(rng.uniform(0.3, 2) * RATE))
            parts += [read_audio(Path(clip.audio)).resampled(RATE), pause]
            used.append(clip)
    samples = np.concatenate(parts)
    return np.float32(samples + rng.normal(0, 3e-4, len(samples))), used


def has_loop(words):
    spans = itertools.product(range(len(words)), range(1, 20))
    return any(words[i : i + n * LOOP] == words[i : i + n] * LOOP for i, n in spans)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("run")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--minutes", type=float, default=10)
    args = parser.parse_args()
    print(machine())
    samples, clips = joined(clips_of(args.corpus, args.split), args.minutes)
    reference, model = normalize(" ".join(clip.text for clip in clips)), trainloom.load(args.run)
    with tempfile.TemporaryDirectory() as scratch:
        listing = write_manifest(Path(scratch, "a.jsonl"), [(x.audio, x.text) for x in clips])
        print(f"clip by clip: WER {trainloom.evaluate(model, listing)['wer']:.2%}", flush=True)
        soundfile.write(path := Path(scratch, "long.wav"), samples, RATE)
        print(f"transcribe: WER {jiwer.wer(reference, normalize(model.transcribe(path))):.2%}")
        for name, runtime in RUNTIMES.items():
            export, start = trainloom.export(model, name, Path(scratch, name)), time.perf_counter()
            segments = runtime(export, samples)
            text = normalize(" ".join(text for *_, text in segments))
            times = [x for segment in segments for x in segment[:2] if x is not None]
            facts = {"loops": has_loop(text.split()), "rising": bool(min(np.diff(times)) > -0.01)}
            facts["seconds"] = round(time.perf_counter() - start)
            print(f"{name}: WER {jiwer.wer(reference, text):.2%}, {json.dumps(facts)}", flush=True)


if __name__ == "__main__":
    main()
