"""Train a speaker encoder and a TTS model on it, and have Resemblyzer identify `--voice` clones.

Each test clip's word is spoken in the voice of another test clip by that speaker, of another word.
Each speaker is enrolled as the mean embedding of 50 training clips.
"""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import clips_of, machine, trainloom
from benchmarks.quality.judges import resemblyzer_embeddings
from trainloom.audio.decode import Audio, read_audio
from trainloom.engine.reporter import Reporter
from trainloom.recipes.loading import load_model


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--budgets", nargs=2, default=["5m", "5m"], help="encoder, then voice")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    args, reporter, rng = parser.parse_args(), Reporter(), random.Random(0)
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        encoder, run = ((args.keep or Path(scratch)) / name for name in ("encoder", "voice"))
        start = time.perf_counter()
        trainloom("train", "speaker", args.corpus, "--out", encoder, "--budget", args.budgets[0])
        print(f"training the encoder took {time.perf_counter() - start:.0f} s")
        eer = json.loads(trainloom("eval", encoder, args.corpus, "--json"))["eer"]
        print(f"EER over all pairs of test clips: {eer:.2%}", flush=True)
        flags = "--speaker-encoder", encoder, "--budget", args.budgets[1]
        trainloom("train", "flow-tts", args.corpus, "--out", run, *flags)

        synthesizer = load_model(str(run), {}, reporter).synthesizer(reporter)
        train, test = (clips_of(args.corpus, split) for split in ("train", "test"))
        names, synthesized = sorted({clip.speaker for clip in train}), []
        for seed, clip in enumerate(test):
            other = rng.choice(
                [c for c in test if c.speaker == clip.speaker and c.text != clip.text]
            )
            voice = synthesizer.voice(None, Path(other.audio))
            (samples,) = synthesizer.synthesize(synthesizer.split([clip.text]), voice, seed)
            synthesized.append(Audio(samples, synthesizer.rate, 1))
        enrolment = [c for n in names for c in rng.sample([c for c in train if c.speaker == n], 50)]
        recorded = [read_audio(Path(clip.audio)) for clip in (*enrolment, *test)]
        embeddings = resemblyzer_embeddings([*recorded, *synthesized])
    means = embeddings[: len(enrolment)].reshape(len(names), 50, -1).mean(1)
    centroids = means.T / np.linalg.norm(means, axis=1)
    predictions = (embeddings[len(enrolment) :] @ centroids).argmax(1).reshape(2, -1)
    real, cloned = (predictions == [names.index(clip.speaker) for clip in test]).mean(1)
    print(f"right speaker: voice {cloned:.1%}, recordings {real:.1%}")


if __name__ == "__main__":
    main()
