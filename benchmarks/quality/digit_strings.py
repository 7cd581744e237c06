"""Train rwkv-tts on spoken digits joined into strings, and have Whisper-small hear unseen ones.

A string is four clips of one speaker, with 0.1 s of silence around each. The test strings occur in
no training clip, and are recorded from the test split. Numerals that Whisper writes are spelt out.
"""

import argparse
import itertools
import random
import re
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.common import clips_of, machine, trainloom
from trainloom.audio.decode import read_audio
from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.loading import load_model
from trainloom.tasks.whisper_judge import Whisper
from trainloom.text.edits import edits_and_lengths
from trainloom.text.normalize import normalize

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
TRAIN, TEST, GAP_SECONDS = 8000, 100, 0.1


def join(clips, strings, folder):
    sounds, rng = defaultdict(list), random.Random(0)
    for clip in clips:
        sounds[clip.speaker, clip.text].append(sound := read_audio(Path(clip.audio)))
    speakers, gap = sorted({name for name, _ in sounds}), np.zeros(round(GAP_SECONDS * sound.rate))
    folder.mkdir(parents=True)
    rows = ["file_name,text,speaker"]
    for index, (words, name) in enumerate(zip(strings, itertools.cycle(speakers))):
        parts = [part for word in words for part in (rng.choice(sounds[name, word]).samples, gap)]
        soundfile.write(folder / f"{index}.wav", np.concatenate([gap, *parts]), sound.rate)
        rows.append(f"{index}.wav,{' '.join(words)},{name}")
    (folder / "metadata.csv").write_text("\n".join(rows), encoding="utf-8")


def write_corpus(digits, folder):
    strings = random.Random(0).sample(list(itertools.product(WORDS, repeat=4)), TEST + TRAIN)
    for split, own in {"test": strings[:TEST], "train": strings[TEST:]}.items():
        join(clips_of(digits, split), own, folder / split)


def spelt(text):
    return normalize(re.sub(r"[0-9]", lambda digit: f" {WORDS[int(digit[0])]} ", text))


def judge(run, corpus):
    recipe, _, hardware = loaded = load_model(str(run), {}, quiet := Reporter())
    examples = list(recipe.read(recipe.config, corpus, "test", quiet))
    speaker, listen = (
        loaded.synthesizer(quiet),
        Whisper("openai/whisper-small", "en", hardware),
    )
    sounds = speaker.resynthesize(examples, seed=0)
    speaker.add_findings(found := Findings())
    print("ended:", found.facts["ended"])
    kinds = {
        "voice": [result.synthesized for result in sounds],
        "codec": [result.codec for result in sounds],
        "recordings": [result.recording for result in sounds],
    }
    for name, own in kinds.items():
        heard = [text for at in range(0, TEST, 10) for text in listen(own[at : at + 10])]
        pairs = zip((one.clip.text for one in examples), map(spelt, heard), strict=True)
        print(f"{name}: WER {np.divide(*edits_and_lengths(pairs, 'wer').sum(1)):.2%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("digits", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--keep", type=Path, help="a folder for the corpus and the run")
    args = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        corpus, run = ((args.keep or Path(scratch)) / name for name in ("corpus", "run"))
        if not corpus.exists():
            write_corpus(args.digits, corpus)
        trainloom("prepare", "rwkv-tts", corpus)
        start = time.perf_counter()
        trainloom("train", "rwkv-tts", corpus, "--out", run, "--budget", args.budget)
        print(f"the train command took {time.perf_counter() - start:.0f} s", flush=True)
        judge(run, corpus)


if __name__ == "__main__":
    main()
