"""Text to a WAV file with an exported voice. It needs only NumPy and onnxruntime.

    trainloom export runs/voice --format onnx --out voice
    python examples/speak_onnx.py voice "One sentence." hello.wav [SPEAKER]

A voice that was trained with --text.phonemes takes phonemes as its text.
"""

import itertools
import json
import sys
import unicodedata
import wave
from pathlib import Path

import numpy as np
import onnxruntime

PLAIN = str.maketrans(dict(zip("«»„“”‘’—–…", [*'"' * 5, *"''--", "..."], strict=True)))


def run(folder, name, **inputs):
    session = onnxruntime.InferenceSession(folder / f"{name}.onnx")

    def call(**more):
        given = {key: np.asarray(value) for key, value in (inputs | more).items()}
        floats = {key: x.astype(np.float32) for key, x in given.items() if x.dtype.kind == "f"}
        return session.run(None, given | floats)

    return call


def mels_of(folder, about, text, speaker=None, seed=0):
    text = unicodedata.normalize("NFC", text.lower() if about["text"]["lowercase"] else text)
    text = " ".join(text.translate(PLAIN).split())
    if unknown := sorted(set(text) - set(about["symbols"])):
        print("Left out, since the voice has not learnt them:", *unknown, file=sys.stderr)
    if not any(char.isalpha() for char in set(text) - set(unknown)):
        sys.exit("Nothing of the text can be said.")
    if speaker not in (None, *about["speakers"]):
        sys.exit(f"Choose a speaker from: {', '.join(about['speakers'])}")
    tokens = [0]
    for char in text:
        tokens += [] if char in unknown else [about["symbols"].index(char), 0]
    voice, sampling = about["speakers"][speaker or next(iter(about["speakers"]))], about["sampling"]
    condition, estimate = run(folder, "plan")(tokens=tokens, voice=voice, rate=sampling["rate"])

    velocity = run(folder, "velocity", condition=condition, estimate=estimate)
    noise = np.random.default_rng([seed, 0]).standard_normal(estimate.shape, np.float32)
    x = noise * sampling["temperature"]

    def slope(x, t):
        (guided,), weight = velocity(x=x, t=t, kept=1.0), sampling["guidance"]
        return guided + weight * (guided - velocity(x=x, t=t, kept=0.0)[0]) if weight else guided

    for t, after in itertools.pairwise(about["times"]):
        half = (after - t) / 2 * (sampling["solver"] == "midpoint")
        x = x + (after - t) * slope(x + half * slope(x, t) if half else x, t + half)
    return x * about["deviation"] + about["mean"]


def sound_of(folder, about, mels):
    fft, hop = about["mel"]["fft"], about["mel"]["hop"]
    window = np.hanning(fft + 1)[:-1]
    places = np.arange(len(mels))[:, None] * hop + np.arange(fft)
    envelope = np.bincount(places.ravel(), np.tile(window**2, len(mels))).clip(0.1)

    def samples(phases):
        frames = np.fft.irfft(magnitudes * np.exp(1j * phases)) * window
        return np.bincount(places.ravel(), frames.ravel()) / envelope

    magnitudes, *given = run(folder, "spectrum")(mels=mels)
    phases = given[0] if given else np.random.default_rng(0).uniform(0, 7, magnitudes.shape)
    before = 0
    for _ in range(0 if given else 32):  # fast Griffin-Lim
        now = np.fft.rfft(samples(phases)[places] * window)
        phases, before = np.angle(now - before / 2), now
    return samples(phases)[fft // 2 : -fft // 2]


def main(folder, text, out, speaker=None):
    folder = Path(folder)
    about = json.loads((folder / "voice.json").read_bytes())
    sound = sound_of(folder, about, mels_of(folder, about, text, speaker))
    with wave.open(out, "wb") as file:
        file.setparams((1, 2, about["mel"]["sample_rate"], 0, "NONE", ""))
        file.writeframes((sound / max(np.abs(sound).max(), 1) * 32767).astype("<i2").tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (4, 5) else sys.exit(__doc__)
