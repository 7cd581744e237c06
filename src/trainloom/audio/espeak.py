"""Phonemes and synthetic speech from espeak-ng, in the espeakng-loader wheel (GPL)."""

import ctypes
import functools
import os
import re
from typing import Any

import numpy as np

from trainloom.errors import TrainloomError

# Constants of espeak-ng's speak_lib.h
_SYNCHRONOUS, _DONT_EXIT, _UTF8, _BY_CHARACTER, _RATE, _PITCH = 2, 0x8000, 1, 1, 1, 3
_IPA = 2
_CALLBACK = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p
)


@functools.cache
def _library() -> tuple[ctypes.CDLL, int]:
    try:
        import espeakng_loader
    except ImportError:
        raise TrainloomError(
            "Demos and phonemes need espeak-ng, which is GPL. Run `pip install espeakng-loader`."
        ) from None
    library = ctypes.CDLL(espeakng_loader.get_library_path())
    data = os.fsencode(espeakng_loader.get_data_path())
    rate = library.espeak_Initialize(_SYNCHRONOUS, 0, data, _DONT_EXIT)
    if rate <= 0:
        raise TrainloomError("espeak-ng cannot read its data. Install into a shorter path.")
    return library, rate


def phonemes(text: str, language: str) -> str:
    """IPA with stress marks. Numbers are read out, and punctuation is lost."""
    library, _ = _library()
    _set_voice(language)
    library.espeak_TextToPhonemes.restype = ctypes.c_char_p
    # It reads [[...]] as phonemes, and moves the pointer on by one clause at each call.
    encoded = re.sub(r"[\[\]]", " ", text).encode()
    rest = ctypes.pointer(ctypes.c_char_p(encoded))
    clauses = []
    while rest.contents.value:
        clauses.append((library.espeak_TextToPhonemes(rest, _UTF8, _IPA) or b"").decode())
    return " ".join(re.sub(r"\([\w-]+\)", "", " ".join(clauses)).split())  # language switches


@functools.lru_cache(maxsize=1)  # so a voice is only loaded when it changes
def _set_voice(voice: str) -> None:
    if not re.fullmatch(r"[\w+-]+", voice) or _library()[0].espeak_SetVoiceByName(voice.encode()):
        raise TrainloomError(f"espeak-ng has no language {voice}. Give a code such as ru or en-us.")


def speak(text: str, voice: str, words_per_minute: int, pitch: int) -> tuple[np.ndarray, int]:
    """Synthesised int16 samples and their sample rate. `pitch` runs from 0 to 99."""
    library, rate = _library()
    chunks = []

    def collect(samples: Any, count: int, _events: int) -> int:
        chunks.append(ctypes.string_at(samples, 2 * count) if count > 0 else b"")
        return 0

    callback = _CALLBACK(collect)
    library.espeak_SetSynthCallback(callback)
    encoded = text.encode() + b"\0"
    size = ctypes.c_size_t(len(encoded))
    _set_voice(voice)
    if (
        library.espeak_SetParameter(_RATE, words_per_minute, 0)
        or library.espeak_SetParameter(_PITCH, pitch, 0)
        or library.espeak_Synth(encoded, size, 0, _BY_CHARACTER, 0, _UTF8, None, None)
    ):
        raise TrainloomError(f"espeak-ng cannot speak as {voice}. Reinstall espeakng-loader.")
    return np.frombuffer(b"".join(chunks), np.int16), rate
