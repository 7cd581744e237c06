"""Text to a WAV file with an exported flow-tts model. It needs only NumPy and onnxruntime.

    trainloom export runs/voice --format onnx --out voice
    python examples/speak_onnx.py voice "One sentence." hello.wav [SPEAKER]

A model trained with --text.phonemes takes phonemes as its text.
"""

import itertools
import json
import sys
import unicodedata
import wave
from pathlib import Path

import numpy as np
import onnxruntime

ASCII_PUNCTUATION = str.maketrans(dict(zip("«»„“”‘’—–…", [*'"' * 5, *"''--", "..."], strict=True)))


def load_graph(folder, name, **fixed_inputs):
    """A function that runs NAME.onnx on keyword inputs, with floats cast to float32."""
    session = onnxruntime.InferenceSession(folder / f"{name}.onnx")

    def call(**inputs):
        arrays = {key: np.asarray(value) for key, value in (fixed_inputs | inputs).items()}
        floats = {key: x.astype(np.float32) for key, x in arrays.items() if x.dtype.kind == "f"}
        return session.run(None, arrays | floats)

    return call


def text_to_mels(folder, metadata, text, speaker, rng):
    text = unicodedata.normalize("NFC", text.lower() if metadata["text"]["lowercase"] else text)
    text = " ".join(text.translate(ASCII_PUNCTUATION).split())
    if unknown := sorted(set(text) - set(metadata["symbols"])):
        print("Left out, since the model does not know them:", *unknown, file=sys.stderr)
    if not any(char.isalpha() for char in set(text) - set(unknown)):
        sys.exit("Nothing of the text can be said.")
    if speaker not in (None, *metadata["speakers"]):
        sys.exit(f"Choose a speaker from: {', '.join(metadata['speakers'])}")
    tokens = [0]
    for char in text:
        if char not in unknown:
            tokens += [metadata["symbols"].index(char), 0]
    voice = metadata["speakers"][speaker or next(iter(metadata["speakers"]))]
    sampling = metadata["sampling"]
    plan = load_graph(folder, "plan")
    condition, estimate = plan(tokens=tokens, voice=voice, rate=sampling["rate"])

    velocity = load_graph(folder, "velocity", condition=condition, estimate=estimate)
    noise = rng.standard_normal(estimate.shape, np.float32)
    x = noise * sampling["temperature"]

    def slope(x, t):
        (guided,) = velocity(x=x, t=t, kept=1.0)
        weight = sampling["guidance"]
        return guided + weight * (guided - velocity(x=x, t=t, kept=0.0)[0]) if weight else guided

    for t, t_next in itertools.pairwise(metadata["times"]):
        step = t_next - t
        if sampling["solver"] == "midpoint":
            x = x + step * slope(x + step / 2 * slope(x, t), t + step / 2)
        else:
            x = x + step * slope(x, t)
    return x * metadata["deviation"] + metadata["mean"], condition


def mels_to_audio(folder, metadata, mels, condition, rng):
    fft, hop = metadata["mel"]["fft"], metadata["mel"]["hop"]
    if (folder / "waveform.onnx").exists():
        noise = rng.standard_normal((len(mels), hop), np.float32)
        return load_graph(folder, "waveform")(mels=mels, condition=condition, noise=noise)[0]
    window = np.hanning(fft + 1)[:-1]
    sample_indices = np.arange(len(mels))[:, None] * hop + np.arange(fft)
    envelope = np.bincount(sample_indices.ravel(), np.tile(window**2, len(mels))).clip(0.1)

    def istft(phases):
        frames = np.fft.irfft(magnitudes * np.exp(1j * phases)) * window
        return np.bincount(sample_indices.ravel(), frames.ravel()) / envelope

    magnitudes, *vocos_phases = load_graph(folder, "spectrum")(mels=mels)
    if vocos_phases:
        phases = vocos_phases[0]
    else:  # fast Griffin-Lim
        phases = rng.uniform(0, 7, magnitudes.shape)
        previous = 0
        for _ in range(32):
            spectrum = np.fft.rfft(istft(phases)[sample_indices] * window)
            phases = np.angle(spectrum - previous / 2)
            previous = spectrum
    return istft(phases)[fft // 2 : -fft // 2]


def main(folder, text, out, speaker=None):
    folder = Path(folder)
    metadata = json.loads((folder / "voice.json").read_bytes())
    rng = np.random.default_rng([0, 0])
    mels, condition = text_to_mels(folder, metadata, text, speaker, rng)
    audio = mels_to_audio(folder, metadata, mels, condition, rng)
    with wave.open(out, "wb") as file:
        file.setparams((1, 2, metadata["mel"]["sample_rate"], 0, "NONE", ""))
        file.writeframes((audio / max(np.abs(audio).max(), 1) * 32767).astype("<i2").tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (4, 5) else sys.exit(__doc__)
