"""The prompt: a task's text and, for π0.5, the state, as tokens."""

import functools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from trainloom.errors import TrainloomError
from trainloom.recipes.pi0.config import PALIGEMMA, Pi0Config
from trainloom.storage import hub
from trainloom.text.tokenizer import parse_tokenizer

TOKENIZER = "tokenizer.json"
PAD, END, BEGIN = SPECIAL = "<pad>", "<eos>", "<bos>"  # numbered as PaliGemma's are
BINS = 256
_BIN_VALUES = np.arange(-1, BINS) / (BINS / 2) - 1  # a value in each bin, and one below them
MAX_TASK_CHARS = 10_000


def prompt(config: Pi0Config, task: str, state: np.ndarray) -> str:
    """The prompt text. `state` is normalised and unpadded."""
    task = task.strip().replace("_", " ").replace("\n", " ")
    if config.model.variant == "pi0" or not config.prompt.state:
        return task + "\n"
    bins = np.floor((state.astype(np.float64) + 1) * (BINS / 2)).clip(-1, BINS - 1).astype(int)
    return f"Task: {task}, State: {' '.join(map(str, bins))};\nAction: "


class Prompter:
    def __init__(self, config: Pi0Config, tokenizer: bytes) -> None:
        self.config, self._serialized = config, tokenizer
        self.tokenizer = parse_tokenizer(tokenizer, f"The model's {TOKENIZER}")
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # "<eos>" in a task is plain text
        self._bos_id = self.tokenizer.token_to_id(BEGIN)
        # Without the state, the same few prompts repeat.
        self._encode = functools.lru_cache(maxsize=1024)(
            lambda text: self.tokenizer.encode(text, add_special_tokens=False).ids
        )

    def __reduce__(self) -> tuple[type, tuple[Pi0Config, bytes]]:
        return Prompter, (self.config, self._serialized)

    def tokens(self, task: str, state: np.ndarray) -> list[int]:
        text = prompt(self.config, task[:MAX_TASK_CHARS], state)
        max_length = self.config.prompt.length
        ids = self._encode(text)
        if len(ids) >= max_length or len(task) > MAX_TASK_CHARS:
            raise TrainloomError(
                f"The prompt for {task[:40]!r} has more than {max_length} tokens. "
                "Shorten the task, or raise --prompt.length."
            )
        return [self._bos_id, *ids]

    def check_lengths(self, tasks: Iterable[str], state_dim: int) -> None:
        """Raises if any task's prompt is too long with the state that takes the most tokens."""
        worst = max(_BIN_VALUES, key=lambda value: len(self.tokens("", np.array([value]))))
        for task in tasks:
            self.tokens(task, np.full(state_dim, worst))


def train_tokenizer(config: Pi0Config, tasks: Iterable[str]) -> bytes:
    """Trains byte-level BPE, so that any later instruction can be encoded."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=config.prompt.words,
        special_tokens=list(SPECIAL),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [prompt(config, task, np.zeros(0)) for task in sorted(set(tasks))]
    texts.append(prompt(config, "", _BIN_VALUES))
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        f"{BEGIN} $A", special_tokens=[(BEGIN, SPECIAL.index(BEGIN))]
    )
    return str(tokenizer.to_str()).encode()


def read_tokenizer(name: str, vocab_size: int) -> bytes:
    """The bytes of tokenizer.json, from a file, a folder or the Hub."""
    path = Path(name)
    if hub.is_hub_name(name):
        try:
            path = hub.model_files(name).fetch([TOKENIZER]) / TOKENIZER
        except TrainloomError as error:
            if name != PALIGEMMA:
                raise
            raise TrainloomError(
                f"This model reads prompts with PaliGemma's tokenizer, which is gated. Accept the "
                f"licence at https://huggingface.co/{name} and set HF_TOKEN, or give a folder with "
                f"its {TOKENIZER} as --prompt.tokenizer. No weights have been downloaded.\n{error}"
            ) from None
    path = path / TOKENIZER if path.is_dir() else path
    try:
        tokenizer = Tokenizer.from_buffer(content := path.read_bytes())
    except (OSError, ValueError):
        raise TrainloomError(f"{path} is no tokenizer. Give a folder with a {TOKENIZER}.") from None
    # Tokens that a processor has added are special, and so never come from a task's text.
    num_tokens = tokenizer.get_vocab_size(with_added_tokens=False)
    if tokenizer.token_to_id(BEGIN) is None or num_tokens > vocab_size:
        raise TrainloomError(
            f"{path} must have {BEGIN}, and at most the {vocab_size:,} entries of --prompt.words. "
            "Give the model's own tokenizer."
        )
    return content
