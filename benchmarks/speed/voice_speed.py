"""Text to waveform with a TTS model, against Piper's medium voice. Both are loaded already."""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download
from piper import PiperVoice

from benchmarks.common import clips_of, machine, race, ratio
from trainloom.engine.reporter import Reporter
from trainloom.recipes.loading import load_model
from trainloom.recipes.shared.demo_corpus import synthetic_sentences

PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("corpus", type=Path, help="whose first ten test sentences are spoken")
    args, reporter = parser.parse_args(), Reporter()
    print(machine())
    synthesizer = load_model(args.run, {"hardware.device": "cpu"}, reporter).synthesizer(reporter)
    lines = [clip.text for clip in clips_of(args.corpus, "test")[:10]]
    voice = synthesizer.voice(None, None)
    graph, config = (hf_hub_download("rhasspy/piper-voices", PIPER + end) for end in ("", ".json"))
    piper, options = PiperVoice.load(graph, config), onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    piper.session = onnxruntime.InferenceSession(graph, options)
    english = ". ".join(map(str.capitalize, synthetic_sentences(12)))
    seconds = {"trainloom": [], "piper": []}

    def run_trainloom():
        samples = sum(map(len, synthesizer.synthesize(synthesizer.split(lines), voice, 0)))
        seconds["trainloom"].append(samples / synthesizer.rate)

    def run_piper():
        chunks = piper.synthesize(english)
        seconds["piper"].append(sum(len(c.audio_float_array) / c.sample_rate for c in chunks))

    times = race({"trainloom": run_trainloom, "piper": run_piper}, rounds=5, warm_up=1)
    speeds = {name: np.divide(seconds[name][1:], times[name]) for name in times}
    for name in speeds:
        print(f"{name}: {np.median(speeds[name]):.0f}x real time")
    print("{1:.1f}x ({0:.1f} to {2:.1f})".format(*ratio(speeds["trainloom"], speeds["piper"])))


if __name__ == "__main__":
    main()
