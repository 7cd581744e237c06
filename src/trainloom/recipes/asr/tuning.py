"""Choosing the language model's weights on validation clips, by coordinate descent."""

import functools
from collections.abc import Callable, Collection, Sequence

import msgspec
import numpy as np

from trainloom.engine.config.schema import parse_seconds
from trainloom.engine.data.assets import Assets, to_asset
from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Reporter
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.decode import GREEDY, TUNED_WEIGHTS, Decoder, DecodingWeights, greedy
from trainloom.recipes.shared.transcript_scores import error_rates
from trainloom.text.alphabet import Alphabet
from trainloom.text.edits import UNITS, edits_and_lengths

GRIDS = {
    "lm_weight": (0.15, 0.3, 0.5, 0.75, 1.0, 1.3),
    "word_bonus": (-4.5, -3.0, -1.5, 0.0, 1.5, 3.0),
    "prior_share": (0.0, 0.3, 0.6, 0.9),
    "blank_penalty": (0.0, 1.0, 2.0, 3.0),
}
MIN_GAIN = 2  # edits. A smaller one is taken for chance.
MAX_CER = 0.6  # of greedy decoding. Past it the search is slow, and has nothing to work with.
MAX_SECONDS, MAX_CLASS_SECONDS = 1800, 2_000_000  # the second bounds memory, for large alphabets
SPEED = 30  # times real time, of all the searches together. They run on one core.
MAX_BUDGET_SHARE = 0.1


def sample_of(split: Split, num_classes: int, budget: str | None, num_tunings: int) -> Split:
    """The clips to tune on, chosen by their audio's hash."""
    order = np.argsort(split.column("groups"), kind="stable")
    limit = min(MAX_SECONDS, MAX_CLASS_SECONDS / num_classes)
    if budget:
        limit = min(limit, MAX_BUDGET_SHARE * parse_seconds(budget) * SPEED / num_tunings)
    return split.subset(order[: max(split.lengths[order].cumsum().searchsorted(limit), 1)])


def tune(
    config: AsrConfig,
    alphabet: Alphabet,
    assets: Assets,
    clips: Sequence[tuple[np.ndarray, str]],
    reporter: Reporter,
) -> tuple[Assets, dict[str, float]]:
    """The weights with the fewest character and word edits, as an asset, and their scores.

    `clips` are (probabilities, transcript) pairs. A weight that `config` gives is kept.
    """
    decoder = Decoder(config, alphabet, assets, reporter)
    start = decoder.weights

    @functools.cache
    def pairs(weights: DecodingWeights) -> list[tuple[str, str]]:
        decoder.weights = weights
        decode = greedy if weights == GREEDY else decoder
        return [(text, alphabet.decode(decode(probabilities))) for probabilities, text in clips]

    def cost(weights: DecodingWeights) -> int:
        return sum(int(edits_and_lengths(pairs(weights), metric)[0].sum()) for metric in UNITS)

    best, before = GREEDY, error_rates(pairs(GREEDY))
    if before["cer"] <= MAX_CER and start != GREEDY:
        best = _descend(
            start, [name for name in GRIDS if getattr(config.decode, name) is None], cost
        )
        best = GREEDY if cost(GREEDY) <= cost(best) - MIN_GAIN else best
    after = error_rates(pairs(best))
    if best == GREEDY:
        reporter.note("The language model does not help on validation, so decoding stays greedy.")
    else:
        changes = (f"{metric} from {before[metric]:.2%} to {after[metric]:.2%}" for metric in UNITS)
        reporter.note(f"The tuned language model takes validation {' and '.join(changes)}.")
    return {TUNED_WEIGHTS: to_asset(best)}, after


def _descend(
    start: DecodingWeights, names: Collection[str], cost: Callable[[DecodingWeights], int]
) -> DecodingWeights:
    best = start
    for name in names:
        position = (grid := GRIDS[name]).index(getattr(best, name))
        for values in (grid[:position][::-1], grid[position + 1 :]):
            for value in values:
                candidate = msgspec.structs.replace(best, **{name: value})
                if cost(candidate) > cost(best) - MIN_GAIN:
                    break
                best = candidate
    return best if best == start else _descend(best, names, cost)
