"""Train a speaker encoder and a voice on it, and ask Resemblyzer who speaks with `--voice`.

Each test clip's word is spoken in the voice of another test clip by that speaker, of another word.
The judge knows each speaker by the mean embedding of 50 training clips.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import PEER_SCRIPTS, clips_of, machine, peer_python, trainloom
from trainloom.audio.decode import Audio, read_audio
from trainloom.engine.reporter import Reporter
from trainloom.recipes.loading import load_model


def embed(sounds, scratch):
    np.savez(path := scratch / "sounds.npz", *(sound.at(16000) for sound in sounds))
    python = peer_python("resemblyzer==0.1.4", "torch==2.13.0", "setuptools<80")
    subprocess.run([python, PEER_SCRIPTS / "resemblyzer_embed.py", path], check=True)
    return np.load(path.with_suffix(".npy"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--budgets", nargs=2, default=["5m", "5m"], help="encoder, then voice")
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    args, quiet, rng = parser.parse_args(), Reporter(), random.Random(0)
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

        speaker = load_model(str(run), {}, quiet).synthesizer(quiet)
        train, test = (clips_of(args.corpus, split) for split in ("train", "test"))
        names, spoken = sorted({clip.speaker for clip in train}), []
        for seed, clip in enumerate(test):
            other = rng.choice(
                [c for c in test if c.speaker == clip.speaker and c.text != clip.text]
            )
            voice = speaker.voice(None, Path(other.audio))
            spoken.append(
                Audio(*speaker.synthesize(speaker.split([clip.text]), voice, seed), speaker.rate, 1)
            )
        known = [c for n in names for c in rng.sample([c for c in train if c.speaker == n], 50)]
        recorded = [read_audio(Path(clip.audio)) for clip in (*known, *test)]
        embeddings = embed([*recorded, *spoken], Path(scratch))
    means = embeddings[: len(known)].reshape(len(names), 50, -1).mean(1)
    guesses = (embeddings[len(known) :] @ (means.T / np.linalg.norm(means, axis=1))).argmax(1)
    real, made = (guesses.reshape(2, -1) == [names.index(clip.speaker) for clip in test]).mean(1)
    print(f"right speaker: voice {made:.1%}, recordings {real:.1%}; {made / real:.1%} of theirs")


if __name__ == "__main__":
    main()
