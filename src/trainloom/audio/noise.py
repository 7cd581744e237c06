"""Synthetic sounds that are not speech."""

import functools

import numpy as np

COLOURS = {"white": 0, "pink": -0.5, "violet": 1}  # amplitude goes as frequency to this power
NUM_ROOM_TONES = 48
_LOOP_SAMPLES = 1 << 20  # length of the loop that is cached for each colour


def coloured_noise(samples: int, rng: np.random.Generator) -> np.ndarray:
    """Noise of a random colour, with a standard deviation of 0.2."""
    loop = _loop(list(COLOURS)[rng.integers(len(COLOURS))])
    return loop.take(np.arange(samples) + rng.integers(_LOOP_SAMPLES), mode="wrap")


def room_tone(samples: int, rng: np.random.Generator) -> np.ndarray:
    """What a 16 kHz recording has in its pauses: hiss, rumble, mains hum, or digital silence."""
    kind = rng.choice(["hiss", "hum", "silence"], p=[0.6, 0.3, 0.1])
    if kind == "silence":
        return np.zeros(samples, np.float32)
    hertz = np.fft.rfftfreq(samples, 1 / 16_000)
    gains = (hertz + 20) ** rng.uniform(-1, 0.5) / (1 + (hertz / rng.uniform(3000, 16_000)) ** 12)
    sound = np.fft.irfft(np.fft.rfft(rng.standard_normal(samples)) * gains, samples)
    if kind == "hum":
        harmonics = np.arange(1, rng.integers(2, 16))[:, None]
        cycles = harmonics * rng.choice([50, 60]) * np.arange(samples) / 16_000
        waves = np.sin(2 * np.pi * (cycles + rng.random(harmonics.shape)))
        hum = (waves * rng.random(harmonics.shape) / harmonics).sum(0)
        sound = hum / hum.std() + sound / sound.std() * 10 ** rng.uniform(-4, -0.5)
    return (sound / sound.std() * 10 ** rng.uniform(-4, -1)).astype(np.float32)


@functools.cache
def room_tones() -> list[np.ndarray]:
    """The same ones in every run, of two seconds each."""
    rng = np.random.default_rng(0)
    return [room_tone(1 << 15, rng) for _ in range(NUM_ROOM_TONES)]


def looped(sound: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    return sound.take(np.arange(length) + rng.integers(len(sound)), 0, mode="wrap")


@functools.cache
def _loop(colour: str) -> np.ndarray:
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(_LOOP_SAMPLES))
    noise = np.fft.irfft(spectrum * np.arange(1.0, len(spectrum) + 1) ** COLOURS[colour])
    return (noise / noise.std() / 5).clip(-1, 1).astype(np.float32)
