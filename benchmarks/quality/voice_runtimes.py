"""A voice's test sentences from `speak`, Piper and sherpa-onnx, before three judges."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import sherpa_onnx
from piper import PiperVoice

import trainloom
from benchmarks.common import clips_of, machine
from benchmarks.quality.judges import format_error_rates, format_opinions, load_whisper, transcribe
from trainloom.audio.decode import Audio, read_audio


def from_speak(run, texts):
    model = trainloom.load(run)
    return [Audio(*model.speak(text, seed=seed), 1) for seed, text in enumerate(texts)]


def from_piper(folder, texts):
    voice = PiperVoice.load(folder / f"{folder.name}.onnx")
    joined = (np.concatenate([x.audio_float_array for x in voice.synthesize(t)]) for t in texts)
    return [Audio(samples, voice.config.sample_rate, 1) for samples in joined]


def from_sherpa(folder, texts):
    """For a voice of characters, with the runtime's defaults."""
    vits = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(folder / "model.onnx"),
        tokens=str(folder / "tokens.txt"),
    )
    tts = sherpa_onnx.OfflineTts(
        sherpa_onnx.OfflineTtsConfig(sherpa_onnx.OfflineTtsModelConfig(vits=vits))
    )
    return [Audio(np.float32(tts.generate(text).samples), tts.sample_rate, 1) for text in texts]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("corpus", type=Path, help="a folder with test/")
    parser.add_argument("--language", required=True)
    args = parser.parse_args()
    print(machine())
    clips = clips_of(args.corpus, "test")
    texts = [clip.text for clip in clips]
    sides = {
        "recordings": [read_audio(Path(clip.audio)) for clip in clips],
        "speak": from_speak(args.run, texts),
    }
    with tempfile.TemporaryDirectory() as scratch:
        for name, say in {"piper": from_piper, "sherpa": from_sherpa}.items():
            sides[name] = say(trainloom.export(args.run, name, Path(scratch, name)), texts)
    whisper = load_whisper(args.language)
    for name, audios in sides.items():
        errors = format_error_rates(texts, transcribe(whisper, audios))
        print(f"{name}: {format_opinions(audios)}, {errors}", flush=True)


if __name__ == "__main__":
    main()
