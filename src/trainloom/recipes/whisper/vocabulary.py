"""Whisper's tokens: text, the prompt's markers, and times."""

import json
from collections.abc import Iterable

from trainloom.engine.data.assets import Assets
from trainloom.errors import TrainloomError
from trainloom.text.tokenizer import parse_tokenizer

TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"  # assets
TIMES_PER_SECOND, NUM_TIMES = 50, 1501
MARKERS = ("translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps")
_ENGLISH_ONLY_END = 50_256  # the models named .en have GPT-2's vocabulary


class Vocabulary:
    """The order is text, `end`, `start`, languages, `MARKERS` and times."""

    def __init__(self, assets: Assets) -> None:
        self.tokenizer = tokenizer = parse_tokenizer(assets[TOKENIZER], f"The model's {TOKENIZER}")
        names = "endoftext", "startoftranscript", MARKERS[0], MARKERS[-1]
        ids = [tokenizer.token_to_id(f"<|{name}|>") for name in names]
        if None in ids or ids[1] != ids[0] + 1 or ids[3] - ids[2] != len(MARKERS) - 1:
            raise TrainloomError(
                f"The model's {TOKENIZER} lacks Whisper's special tokens, or their order. "
                "Copy the tokenizer's files from the model that it was tuned from."
            )
        self.end, self.start, self.translate, self.no_timestamps = map(int, ids)
        self.transcribe, _, self.previous, self.no_speech = range(ids[2] + 1, ids[3])
        self.first_time = self.no_timestamps + 1
        self.is_multilingual = self.end != _ENGLISH_ONLY_END
        language_ids = range(self.start + 1, self.translate if self.is_multilingual else ids[1] + 2)
        self.languages = {str(tokenizer.id_to_token(id_))[2:-2]: id_ for id_ in language_ids}
        # Without added tokens, a transcript that spells <|en|> stays text.
        plain = json.loads(assets[TOKENIZER]) | {"added_tokens": [], "post_processor": None}
        self._plain = parse_tokenizer(json.dumps(plain).encode(), TOKENIZER)

    def encode(self, text: str) -> list[int]:
        """With the space that Whisper writes before every segment."""
        return list(self._plain.encode(" " + text).ids)

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self._plain.decode([id_ for id_ in ids if id_ < self.end]).split())

    def prompt(self, language: int, timed: bool) -> list[int]:
        task = [language, self.transcribe] if self.is_multilingual else []
        return [self.start, *task, *([] if timed else [self.no_timestamps])]

    def time(self, seconds: float) -> int:
        return self.first_time + round(seconds * TIMES_PER_SECOND)

    def seconds(self, time: int) -> float:
        return (time - self.first_time) / TIMES_PER_SECOND
