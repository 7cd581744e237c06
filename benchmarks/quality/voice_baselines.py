"""Score espeak-ng on the test sentences of `voice_quality`, with the same Whisper judge."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.common import clips_of, machine
from benchmarks.quality.judges import format_error_rates, format_opinions, load_whisper, transcribe
from trainloom.audio import espeak
from trainloom.audio.decode import Audio

WORDS_PER_MINUTE, PITCH = 175, 50  # espeak-ng's defaults


def synthesize(text, language):
    samples, sample_rate = espeak.speak(text, language, WORDS_PER_MINUTE, PITCH)
    return Audio(samples.astype(np.float32) / 2**15, sample_rate, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with test/")
    parser.add_argument("--language", required=True)
    args = parser.parse_args()
    print(machine())
    texts = [clip.text for clip in clips_of(args.corpus, "test")]
    audios = [synthesize(text, args.language) for text in texts]
    print("espeak-ng:", format_opinions(audios))
    print("espeak-ng:", format_error_rates(texts, transcribe(load_whisper(args.language), audios)))


if __name__ == "__main__":
    main()
