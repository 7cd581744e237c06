"""What `check asr` recommends: a start and a budget, for this much speech and this machine."""

import math
import shutil
from typing import Any

from llvmlite import binding

from trainloom.cores import usable_cores
from trainloom.engine.config.schema import HardwareConfig

# Whisper-small's encoder, in multiples of real time on a CPU core, without int8.
SPEED_PER_CORE = {"bf16": 14.0, "fp32": 6.0}
RELATIVE_SPEEDS = {"small": 1.0, "base": 3.5, "tiny": 8.0}
MAX_ENCODING_MINUTES = 180
MANY_HOURS = 500  # of speech, from which a GPU can do without a pretrained start


def recommendation(seconds: float, config: HardwareConfig) -> dict[str, Any]:
    """`init` or `preset`, `budget`, and `why`, for `seconds` of training speech."""
    hours = seconds / 3600
    # PyTorch is not asked, since importing it takes longer than checking a cached corpus.
    if config.device == "cuda" or (config.device == "auto" and shutil.which("nvidia-smi")):
        budget = _duration(min(10 + 5 * hours, 48 * 60))
        if hours >= MANY_HOURS:
            why = "With a GPU and this much speech, a model can be trained from scratch."
            return {"init": None, "preset": "base", "budget": budget, "why": why}
        why = "A GPU tunes all of Whisper's encoder. If MMS knows the language, try that too."
        return {"init": "openai/whisper-small", "preset": None, "budget": budget, "why": why}
    cores = config.threads or usable_cores()
    precision = "bf16" if binding.get_host_cpu_features().get("avx512bf16") else "fp32"
    speed = SPEED_PER_CORE[precision] * cores
    training = min(10 + 4 * hours, 240) * (1 if precision == "bf16" else 2)
    for size, factor in RELATIVE_SPEEDS.items():
        if (encoding := seconds / (speed * factor) / 60) <= MAX_ENCODING_MINUTES:
            why = (
                f"About {_duration(encoding, 1)} of that go to running Whisper's encoder once. "
                "Without --init nothing is downloaded, and a few hours give twice the errors."
            )
            budget = _duration(encoding + training)
            return {"init": f"openai/whisper-{size}", "preset": None, "budget": budget, "why": why}
    why = "Whisper's encoder would take too long on this CPU. This much speech deserves a GPU."
    return {"init": None, "preset": "small", "budget": _duration(training), "why": why}


def _duration(minutes: float, step: int = 5) -> str:
    if minutes > 120:
        return f"{round(minutes / 60)}h"
    return f"{math.ceil(minutes / step) * step}m"
