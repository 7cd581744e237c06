"""Whisper as a judge of generated speech. Transcripts are cached by the audio's content."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash

from trainloom.audio.decode import Audio
from trainloom.engine.hardware import Hardware
from trainloom.errors import TrainloomError, import_optional
from trainloom.storage import files
from trainloom.storage.cache import cache_folder, digest, read_cached_json
from trainloom.storage.hashes import content_digests

RATE, MAX_SECONDS = 16_000, 30


def is_whisper(name: str) -> bool:
    try:
        return bool(json.loads(Path(name, "config.json").read_bytes())["model_type"] == "whisper")
    except (OSError, ValueError, KeyError, TypeError):
        return "whisper" in name.lower() and not Path(name).exists()


class Whisper:
    """Greedy decoding of each clip's first 30 seconds."""

    def __init__(self, name: str, language: str | None, hardware: Hardware) -> None:
        transformers = import_optional("transformers", "A Whisper judge")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self.processor = transformers.WhisperProcessor.from_pretrained(name)
            self.model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
        except OSError:
            raise TrainloomError(
                f"{name} could not be loaded. Check the name and the network."
            ) from None
        self.model.to(hardware.device)
        self.name, self.language = name, language
        contents = content_digests(sorted(map(str, Path(name).glob("*")))).tolist()
        self._identity = name, getattr(self.model.config, "_commit_hash", ""), contents, language

    def __call__(self, sounds: Sequence[Audio]) -> list[str]:
        clips = [sound.resampled(RATE)[: MAX_SECONDS * RATE].astype(np.float32) for sound in sounds]
        keys = (digest(self._identity, xxhash.xxh3_64_intdigest(clip.tobytes())) for clip in clips)
        cache_paths = [cache_folder() / "heard" / f"{key:016x}.json" for key in keys]
        if uncached := [
            index for index, path in enumerate(cache_paths) if read_cached_json(path) is None
        ]:
            texts = self._transcribe([clips[index] for index in uncached])
            for index, text in zip(uncached, texts, strict=True):
                files.write_bytes(cache_paths[index], json.dumps(text).encode())
        return list(map(read_cached_json, cache_paths))

    def _transcribe(self, clips: list[np.ndarray]) -> list[str]:
        features = self.processor(clips, sampling_rate=RATE, return_tensors="pt")["input_features"]
        # Whisper can repeat itself for ever, so the tokens are capped by the clip's duration.
        limits = [min(20 + 14 * len(clip) // RATE, 440) for clip in clips]
        options = {"language": self.language, "task": "transcribe"} if self.language else {}
        try:
            inputs = features.to(self.model.device, self.model.dtype)
            tokens = self.model.generate(inputs, max_new_tokens=max(limits), **options)
        except ValueError:
            raise TrainloomError(
                f"{self.name} has no language {self.language}. Give a code such as ru."
            ) from None
        rows = [row[:limit] for row, limit in zip(tokens.tolist(), limits, strict=True)]
        return list(self.processor.batch_decode(rows, skip_special_tokens=True))
