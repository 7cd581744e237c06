"""Resemblyzer's equal error rate over all pairs of test clips, as in `voice_likeness`."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common import clips_of, machine
from benchmarks.quality.judges import resemblyzer_embeddings
from trainloom.audio.decode import read_audio
from trainloom.recipes.speaker.recipe import equal_error_rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with test/")
    args = parser.parse_args()
    print(machine())
    clips = clips_of(args.corpus, "test")
    embeddings = resemblyzer_embeddings([read_audio(Path(clip.audio)) for clip in clips])
    speakers = np.array([clip.speaker for clip in clips])
    pairs = np.triu_indices(len(clips), 1)
    cosines = (embeddings @ embeddings.T)[pairs]
    same_speaker = (speakers[:, None] == speakers)[pairs]
    print(f"Resemblyzer: EER {equal_error_rate(cosines, same_speaker):.2%} on {len(clips)} clips")


if __name__ == "__main__":
    main()
