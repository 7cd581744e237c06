"""Whisper as a judge of generated speech. Transcripts are cached by the audio's content."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xxhash

from trainloom.audio.decode import Audio
from trainloom.engine.hardware import Hardware
from trainloom.errors import TrainloomError
from trainloom.models import pretrained
from trainloom.storage import hub
from trainloom.storage.cache import entry, read_memo, write_memo
from trainloom.storage.hashes import content_digests

RATE, MAX_SECONDS = 16_000, 30
_FILES = (
    *("generation_config.json", "preprocessor_config.json", "processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt", "normalizer.json"),
    *("added_tokens.json", "special_tokens_map.json"),
)


def is_whisper(name: str) -> bool:
    return hub.model_files(name).read_json("config.json").get("model_type") == "whisper"


class Whisper:
    """Greedy decoding of each clip's first 30 seconds."""

    def __init__(self, name: str, language: str | None, hardware: Hardware) -> None:
        import transformers  # slow, and an asr judge does without it

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        folder = pretrained.locate(name, ["whisper"], lambda _: _FILES)
        assert folder, "callers ask is_whisper first"
        try:
            self.processor = transformers.WhisperProcessor.from_pretrained(folder)
            self.model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
        except OSError:
            raise TrainloomError(
                f"{name} could not be loaded. Copy the model's whole folder."
            ) from None
        self.model.to(hardware.device)
        self.name, self.language = name, language
        contents = content_digests(sorted(map(str, Path(name).glob("*"))))
        self._identity = str(folder), contents.tolist(), language

    def __call__(self, sounds: Sequence[Audio]) -> list[str]:
        clips = [sound.resampled(RATE)[: MAX_SECONDS * RATE].astype(np.float32) for sound in sounds]
        hashes = (xxhash.xxh3_64_intdigest(clip.tobytes()) for clip in clips)
        memos = [entry("heard", self._identity, samples_hash) for samples_hash in hashes]
        texts = list(map(read_memo, memos))
        if uncached := [index for index, text in enumerate(texts) if text is None]:
            heard = self._transcribe([clips[index] for index in uncached])
            for index, text in zip(uncached, heard, strict=True):
                write_memo(memos[index], text)
                texts[index] = text
        return texts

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
