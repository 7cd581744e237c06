"""Greedy decoding of windows, with transformers' `generate`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trainloom.recipes.whisper.config import MAX_TOKENS
from trainloom.recipes.whisper.details import Details
from trainloom.recipes.whisper.model import Whisper, library
from trainloom.recipes.whisper.vocabulary import TIMES_PER_SECOND, Vocabulary

# Whisper can repeat itself for ever. No speech needs more tokens than this.
EXTRA_TOKENS, TOKENS_PER_SECOND = 12, 48
MAX_FIRST_TIME = 1.0  # seconds, as in the published models
MAX_PERIOD = 64  # tokens, of a loop that is cut


class Decoded(NamedTuple):
    tokens: list[int]  # after the prompt, and without the end
    probabilities: list[float]
    is_cut_short: bool = False  # the decoder ran out of room, and not in a loop


def generation_config(vocabulary: Vocabulary, details: Details) -> Any:
    """Whisper's generation_config.json."""
    markers = [vocabulary.start, *range(vocabulary.translate, vocabulary.no_timestamps)]
    values: dict[str, Any] = {
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), vocabulary.end),
        "decoder_start_token_id": vocabulary.start,
        "prev_sot_token_id": vocabulary.previous,
        "no_timestamps_token_id": vocabulary.no_timestamps,
        "suppress_tokens": [*details.suppressed, *markers],
        # Silence starts with the end token, and text in some scripts with a lone space.
        "begin_suppress_tokens": [],
        "max_initial_timestamp_index": round(MAX_FIRST_TIME * TIMES_PER_SECOND),
        "max_length": MAX_TOKENS,
        "is_multilingual": vocabulary.is_multilingual,
        "return_timestamps": False,
    }
    if vocabulary.is_multilingual:
        values["lang_to_id"] = {f"<|{code}|>": id_ for code, id_ in vocabulary.languages.items()}
        values["task_to_id"] = {x: getattr(vocabulary, x) for x in ("transcribe", "translate")}
        values |= (
            {"language": f"<|{details.token}|>", "task": "transcribe"} if details.token else {}
        )
    if details.alignment_heads:
        values["alignment_heads"] = list(map(list, details.alignment_heads))
    return library.GenerationConfig(**values)


def language_probabilities(model: Whisper, encoded: Tensor, vocabulary: Vocabulary) -> Tensor:
    """(windows, languages), from the encoder's output."""
    start = torch.full((len(encoded), 1), vocabulary.start, device=encoded.device)
    logits = model(encoder_outputs=(encoded,), decoder_input_ids=start, use_cache=False).logits
    return logits[:, 0, list(vocabulary.languages.values())].softmax(-1)


def languages_of(
    model: Whisper, encoded: Tensor, vocabulary: Vocabulary, details: Details
) -> list[int]:
    """Each window's language token."""
    if details.token:
        return [vocabulary.languages[details.token]] * len(encoded)
    ids = list(vocabulary.languages.values())
    return [ids[row] for row in language_probabilities(model, encoded, vocabulary).argmax(1)]


def decode(
    model: Whisper,
    encoded: Tensor,
    prompts: Sequence[Sequence[int]],
    seconds: Sequence[float],
    vocabulary: Vocabulary,
    details: Details,
) -> list[Decoded]:
    """A window's result does not depend on the others. All prompts have time tokens, or none."""
    config, begin = generation_config(vocabulary, details), len(prompts[0])
    limits = [min(EXTRA_TOKENS + int(TOKENS_PER_SECOND * x), MAX_TOKENS - begin) for x in seconds]
    suppressed = [*config.suppress_tokens, *vocabulary.languages.values()]
    processors: list[Any] = []
    if prompts[0][-1] == vocabulary.no_timestamps:
        suppressed += range(vocabulary.no_timestamps, model.config.vocab_size)
    else:
        processors.append(library.WhisperTimeStampLogitsProcessor(config, begin))
    probabilities: list[Tensor] = []

    def record(_: Tensor, scores: Tensor) -> Tensor:
        probabilities.append(scores.softmax(-1).amax(-1))
        return scores

    ids = {name: getattr(config, name) for name in ("pad_token_id", "eos_token_id")}
    # The base class decodes one window. Under FSDP2 it keeps the ranks in step.
    rows = library.GenerationMixin.generate(
        model,
        generation_config=library.GenerationConfig(
            **ids, suppress_tokens=suppressed, max_new_tokens=max(limits)
        ),
        logits_processor=library.LogitsProcessorList([*processors, record]),
        encoder_outputs=library.modeling_outputs.BaseModelOutput(encoded),
        attention_mask=encoded.new_ones(encoded.shape[:2]),  # unused, but missed with a warning
        decoder_input_ids=torch.tensor(prompts, device=encoded.device),
    )
    results = []
    by_row = torch.stack(probabilities, 1).tolist()
    for row, row_probabilities, limit in zip(rows[:, begin:].tolist(), by_row, limits, strict=True):
        row = row[:limit]
        tokens = row[: row.index(vocabulary.end)] if vocabulary.end in row else without_loop(row)
        results.append(Decoded(tokens, row_probabilities[: len(tokens)], len(tokens) == limit))
    return results


def without_loop(tokens: list[int]) -> list[int]:
    """Of an ending that repeats itself three times or more, keeps the first."""
    shortest = len(tokens)
    for period in range(1, MAX_PERIOD + 1):
        end = len(tokens)
        while end > period and tokens[end - 1] == tokens[end - 1 - period]:
            end -= 1
        if len(tokens) - end >= 2 * period:
            shortest = min(shortest, end)
    return tokens[:shortest]
