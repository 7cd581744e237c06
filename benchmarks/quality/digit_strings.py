"""Train rwkv-tts on spoken digits joined into strings, and score unseen ones with Whisper-small.

A string is four clips of one speaker, with 0.1 s of silence around each. The test strings occur in
no training clip, and are recorded from the test split. Numerals that Whisper writes are spelt out.
"""

import argparse
import itertools
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile
import torch

from benchmarks.common import clips_of, machine, trainloom
from benchmarks.quality.judges import (
    DIGIT_NAMES,
    error_rate,
    load_whisper,
    spell_digits,
    transcribe,
)
from trainloom.audio.decode import read_audio
from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.loading import load_model

NUM_TRAIN, NUM_TEST, GAP_SECONDS = 8000, 100, 0.1


def join(clips, strings, folder):
    recordings, rng = defaultdict(list), random.Random(0)
    for clip in clips:
        recordings[clip.speaker, clip.text].append(audio := read_audio(Path(clip.audio)))
    speakers = sorted({name for name, _ in recordings})
    gap = np.zeros(round(GAP_SECONDS * audio.rate))
    folder.mkdir(parents=True)
    rows = ["file_name,text,speaker"]
    for index, (words, name) in enumerate(zip(strings, itertools.cycle(speakers))):
        parts = [
            part for word in words for part in (rng.choice(recordings[name, word]).samples, gap)
        ]
        soundfile.write(folder / f"{index}.wav", np.concatenate([gap, *parts]), audio.rate)
        rows.append(f"{index}.wav,{' '.join(words)},{name}")
    (folder / "metadata.csv").write_text("\n".join(rows), encoding="utf-8")


def write_corpus(digits, folder, splits=("test", "train")):
    strings = random.Random(0).sample(
        list(itertools.product(DIGIT_NAMES, repeat=4)), NUM_TEST + NUM_TRAIN
    )
    by_split = {"test": strings[:NUM_TEST], "train": strings[NUM_TEST:]}
    for split in splits:
        join(clips_of(digits, split), by_split[split], folder / split)


@torch.no_grad()
def judge(run, corpus):
    reporter = Reporter()
    loaded = load_model(str(run), {}, reporter)
    examples = list(loaded.recipe.read(loaded.recipe.config, corpus, "test", reporter))
    synthesizer, whisper = loaded.synthesizer(reporter), load_whisper("en")
    results = synthesizer.resynthesize(examples, seed=0)
    synthesizer.add_findings(findings := Findings())
    print("ended:", findings.facts["ended"])
    references = [example.clip.text for example in examples]
    for name, audios in {
        "voice": [result.synthesized for result in results],
        "codec": [result.codec for result in results],
        "recordings": [result.recording for result in results],
    }.items():
        predictions = map(spell_digits, transcribe(whisper, audios))
        print(f"{name}: WER {error_rate(references, predictions, 'wer'):.2%}", flush=True)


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
