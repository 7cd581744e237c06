"""Text to waveform with a voice, here and inside Piper, against Piper's own medium voice."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from piper import PiperVoice

import trainloom
from benchmarks.common import clips_of, machine, race, ratio
from trainloom.engine.reporter import Reporter
from trainloom.recipes.loading import load_model
from trainloom.recipes.shared.demo_corpus import synthetic_sentences

PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def load_piper(graph, config):
    piper, options = PiperVoice.load(graph, config), onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    piper.session = onnxruntime.InferenceSession(graph, options)
    return piper


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("corpus", type=Path, help="whose first ten test sentences are spoken")
    args, reporter = parser.parse_args(), Reporter()
    print(machine())
    synthesizer = load_model(args.run, {"hardware.device": "cpu"}, reporter).synthesizer(reporter)
    lines = [clip.text for clip in clips_of(args.corpus, "test")[:10]]
    voice = synthesizer.voice(None, None)
    medium = load_piper(
        *(hf_hub_download("rhasspy/piper-voices", PIPER + x) for x in ("", ".json"))
    )
    with tempfile.TemporaryDirectory() as scratch:
        out = trainloom.export(args.run, "piper", Path(scratch, "voice"))
        exported = load_piper(out / "voice.onnx", out / "voice.onnx.json")
    english = ". ".join(map(str.capitalize, synthetic_sentences(12)))
    seconds = {"speak": [], "in Piper": [], "Piper's medium": []}

    @torch.no_grad()
    def run_trainloom():
        samples = sum(map(len, synthesizer.synthesize(synthesizer.split(lines), voice, 0)))
        seconds["speak"].append(samples / synthesizer.rate)

    def run_piper(name, piper, texts):
        chunks = (chunk for text in texts for chunk in piper.synthesize(text))
        seconds[name].append(sum(len(c.audio_float_array) / c.sample_rate for c in chunks))

    sides = {
        "speak": run_trainloom,
        "in Piper": lambda: run_piper("in Piper", exported, lines),
        "Piper's medium": lambda: run_piper("Piper's medium", medium, [english]),
    }
    times = race(sides, rounds=5, warm_up=1)
    speeds = {name: np.divide(seconds[name][1:], times[name]) for name in times}
    for name, speed in speeds.items():
        low, median, high = ratio(speed, speeds["Piper's medium"])
        print(f"{name}: {np.median(speed):.0f}x real time, {median:.1f}x ({low:.1f} to {high:.1f})")


if __name__ == "__main__":
    main()
