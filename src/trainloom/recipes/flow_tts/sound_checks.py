"""`check flow-tts`: the clips whose noise or dullness a voice would copy."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trainloom.audio.corpus_checks import SILENT_PEAK
from trainloom.audio.mel import Mel
from trainloom.audio.recordings import Recordings
from trainloom.engine.reporter import Findings, Reporter

MIN_SNR_DB = 25
MIN_NOISE_SECONDS = 1.5  # a shorter clip may have no moment without speech
SMOOTHING_FRAMES, NOISE_QUANTILE = 5, 0.03
EMPTY_BAND_DB = 65  # below the strongest band
MIN_BANDWIDTH_SHARE, AMPLE_BANDWIDTH_HZ = 0.7, 9000  # the share is of the model's own bandwidth


def measure(mels: np.ndarray, mel: Mel) -> tuple[float | None, float]:
    """A clip's signal-to-noise ratio in dB, unless it is too short, and its bandwidth in hertz."""
    widths = mel.filters.sum(0)
    powers = (np.exp(mels, dtype=np.float32) / widths) ** 2
    average = powers.mean(0)
    highest = np.flatnonzero(average >= average.max() * 10 ** (-EMPTY_BAND_DB / 10))[-1]
    bandwidth = float(mel.filters[:, highest].argmax() * mel.sample_rate / mel.fft)
    if len(mels) * mel.hop < MIN_NOISE_SECONDS * mel.sample_rate:
        return None, bandwidth
    # Digital silence around a recording says nothing of its noise.
    sounding = powers[mels.max(1) > np.log(mel.floor) + 0.1]
    if len(sounding) < max(SMOOTHING_FRAMES, len(mels) / 2):
        return None, bandwidth
    smoothed = sliding_window_view(sounding, SMOOTHING_FRAMES, 0).mean(2)
    noise = np.quantile(smoothed, NOISE_QUANTILE, 0)
    return float(10 * np.log10((sounding.mean(0) @ widths) / (noise @ widths))), bandwidth


def check_sound(
    datasets: Sequence[Recordings], mel: Mel, findings: Findings, reporter: Reporter
) -> None:
    noisy, dull, done = [], [], 0
    enough_hz = min(MIN_BANDWIDTH_SHARE * mel.sample_rate / 2, AMPLE_BANDWIDTH_HZ)
    with reporter.task("Measuring noise", sum(map(len, datasets))) as advance:
        for examples in datasets:
            for index, peak in enumerate(examples.measurements(reporter)["peak"]):
                advance(done := done + 1, "")
                if peak < SILENT_PEAK:
                    continue
                snr, bandwidth = measure(examples[index].frames.mels, mel)
                if snr is not None and snr < MIN_SNR_DB:
                    why = f"speech is only about {snr:.0f} dB above the noise. Record it again."
                    noisy.append({"where": examples.name(index), "why": why})
                if bandwidth < enough_hz:
                    why = (
                        f"it has no sound above about {bandwidth / 1000:.1f} kHz. Use a better "
                        "copy, or if all are like it, a --mel.sample-rate of twice that."
                    )
                    dull.append({"where": examples.name(index), "why": why})
    findings.add("noisy", f"Noisy clips: {len(noisy):,}", noisy, "{where}: {why}")
    findings.add("band_limited", f"Band-limited clips: {len(dull):,}", dull, "{where}: {why}")
