"""CTC prefix beam search (Hannun et al., 2014), compiled.

A prefix holds its probabilities of ending in a blank and in a label, with the language model's
score multiplied in. They are rescaled at every frame, so the search needs no logarithms.

An unfinished word gets a lookahead score: the probability that any word starts with its letters.
Its closing space, or the end of the clip, replaces that with the word's probability in context.
"""

from typing import NamedTuple

import numpy as np

from trainloom.ops.jit import compiled, inlined
from trainloom.recipes.asr.language_model import LmScorer
from trainloom.text.alphabet import BLANK, SPACE
from trainloom.text.ngram import END, START, UNKNOWN, Tree

Array = np.ndarray


class Weights(NamedTuple):
    lm: float  # of the word n-gram model
    prior: float  # of the character prior that is divided out
    word_bonus: float


_PREFIX = np.dtype(
    [
        ("blank", np.float64),
        ("label", np.float64),
        ("lm_factor", np.float64),  # the language model's factor for the last label
        ("spelling_score", np.float64),  # log probability of the unfinished word's letters as <unk>
        ("lookahead", np.float64),  # log probability applied so far for the unfinished word
        ("hash", np.uint64),
        ("last", np.int32),
        ("backpointer", np.int32),  # its row in `backpointers`; for a new prefix, its parent's
        ("is_new", np.int32),
        ("word_node", np.int32),  # the states of the three n-gram models and of the lexicon
        ("spelling_node", np.int32),
        ("prior_node", np.int32),
        ("lexicon_node", np.int32),
    ],
    align=True,
)


@inlined
def _child(children: Array, keys: Array, node: int, key: int) -> int:
    low, high = children[node], children[node + 1]
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] == key:
            return middle
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return -1


@inlined
def ngram_step(tree: Tree, node: int, word: int) -> tuple[float, int]:
    """The log probability of `word` after the n-gram `node`, and the next node."""
    backoff = 0.0
    while node:
        child = _child(tree.children, tree.word, node, word)
        if child >= 0:
            return backoff + tree.probability[child], child
        backoff, node = backoff + tree.backoff[node], tree.suffix[node]
    return backoff + tree.probability[1 + word], 1 + word


@inlined
def _extend_hash(prefix_hash: np.uint64, label: int) -> np.uint64:
    mixed = (prefix_hash + np.uint64(label)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(29))


@inlined
def _slot(table: Array, beams: Array, prefix_hash: np.uint64) -> int:
    """Where the beam with this hash is in `table`, or where it would go."""
    slot = int(np.int64(prefix_hash >> np.uint64(40))) & (len(table) - 1)
    while table[slot] >= 0 and beams[table[slot]]["hash"] != prefix_hash:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@inlined
def _append(prefix: Array, label: int, scorer: LmScorer, weights: Weights) -> float:
    """Advances a prefix's language model state by `label`. Returns the change in its log score."""
    words, lexicon = scorer.words, scorer.lexicon
    old_lookahead = prefix["lookahead"]
    prior_term = 0.0
    for i in range(scorer.starts[label], scorer.starts[label + 1]):
        character = scorer.characters[i, 1]
        score, prefix["prior_node"] = ngram_step(scorer.prior, prefix["prior_node"], character)
        prior_term -= weights.prior * score
    if label == SPACE:
        score, word_node = ngram_step(words, prefix["word_node"], UNKNOWN)
        score += (
            prefix["spelling_score"] + ngram_step(scorer.spelling, prefix["spelling_node"], END)[0]
        )
        node = prefix["lexicon_node"]
        if node >= 0 and lexicon.word[node] >= 0:
            word_score, word_node = ngram_step(words, prefix["word_node"], lexicon.word[node])
            score = np.logaddexp(score, word_score)
        prefix["word_node"] = word_node
        prefix["spelling_node"], prefix["lexicon_node"] = 1 + START, 0
        prefix["spelling_score"] = prefix["lookahead"] = 0
        return weights.lm * (score - old_lookahead) + prior_term + weights.word_bonus
    for i in range(scorer.starts[label], scorer.starts[label + 1]):
        character = scorer.characters[i, 0]
        score, prefix["spelling_node"] = ngram_step(
            scorer.spelling, prefix["spelling_node"], character
        )
        prefix["spelling_score"] += score
        node = prefix["lexicon_node"]
        if node >= 0:
            prefix["lexicon_node"] = _child(lexicon.children, lexicon.character, node, character)
    prefix["lookahead"] = words.probability[1 + UNKNOWN] + prefix["spelling_score"]
    node = prefix["lexicon_node"]
    if node >= 0:
        prefix["lookahead"] = np.logaddexp(prefix["lookahead"], lexicon.mass[node])
    return weights.lm * (prefix["lookahead"] - old_lookahead) + prior_term


@compiled
def search(
    probabilities: Array,
    scorer: LmScorer,
    weights: Weights,
    beam_width: int,
    max_labels: int,
    label_floor: float,
    prefix_floor: float,
) -> Array:
    """The best labels for (frames, classes). Floors are fractions of the frame's best score."""
    beams = np.zeros(beam_width, _PREFIX)
    candidates = np.zeros(beam_width * (max_labels + 1), _PREFIX)
    scores = np.empty(len(candidates))
    labels = np.empty(probabilities.shape[1], np.int64)
    backpointers = np.zeros((len(probabilities) * beam_width + 1, 2), np.int32)  # parent row, label
    next_row = 1
    table = np.empty(4 << int(np.ceil(np.log2(beam_width))), np.int32)  # prefix hash -> beam
    first, num_beams = beams[0], 1
    first["blank"], first["last"], first["hash"] = 1, SPACE, 1
    first["word_node"] = first["spelling_node"] = 1 + START

    for frame in probabilities:
        floor, num_labels = frame.max() * label_floor, 0
        for label in range(1, len(frame)):
            if frame[label] >= floor:
                labels[num_labels] = label
                num_labels += 1
        if num_labels > max_labels:
            labels[:max_labels] = 1 + np.argsort(-frame[1:])[:max_labels]
            num_labels = max_labels

        best = 1e-300
        table[:] = -1
        for i in range(num_beams):
            parent, candidates[i] = beams[i], beams[i]
            table[_slot(table, beams, parent["hash"])] = i
            # Further spaces change no text, so they count as repeats.
            repeating = parent["label"] + parent["blank"] * (parent["last"] == SPACE)
            candidates[i]["blank"] = (parent["blank"] + parent["label"]) * frame[BLANK]
            candidates[i]["label"] = repeating * frame[parent["last"]]
            best = max(best, candidates[i]["blank"] + candidates[i]["label"])
        num_candidates = num_beams
        for i in range(num_beams):
            parent = beams[i]
            for label in labels[:num_labels]:
                if label == SPACE and parent["last"] == SPACE:
                    continue
                mass = (parent["blank"] + parent["label"] * (label != parent["last"])) * frame[
                    label
                ]
                prefix_hash = _extend_hash(parent["hash"], label)
                existing = table[_slot(table, beams, prefix_hash)]
                if existing >= 0:
                    candidates[existing]["label"] += mass * candidates[existing]["lm_factor"]
                elif mass >= best * prefix_floor or label == SPACE:  # a letter rarely adds score
                    candidates[num_candidates] = parent
                    new = candidates[num_candidates]
                    new["lm_factor"] = np.exp(_append(new, label, scorer, weights))
                    new["blank"], new["label"] = 0, mass * new["lm_factor"]
                    new["hash"], new["last"], new["is_new"] = prefix_hash, label, 1
                    best = max(best, new["label"])
                    num_candidates += 1

        num_above = 0
        for i in range(num_candidates):
            scores[num_above] = candidates[i]["blank"] + candidates[i]["label"]
            num_above += scores[num_above] >= best * prefix_floor
        floor = best * prefix_floor
        if num_above > beam_width:
            floor = np.partition(scores[:num_above], num_above - beam_width)[num_above - beam_width]
        kept = 0
        for i in range(num_candidates):
            if candidates[i]["blank"] + candidates[i]["label"] >= floor and kept < beam_width:
                beams[kept] = candidates[i]
                beam = beams[kept]
                kept += 1
                beam["blank"], beam["label"] = beam["blank"] / best, beam["label"] / best
                if beam["is_new"]:
                    backpointers[next_row, 0] = beam["backpointer"]
                    backpointers[next_row, 1] = beam["last"]
                    beam["backpointer"], beam["is_new"] = next_row, 0
                    next_row += 1
        num_beams = kept or num_beams

    # Finish the last words, and merge prefixes that differ only by a trailing space.
    table[:] = -1
    for i in range(num_beams):
        beam = beams[i]
        scores[i] = beam["blank"] + beam["label"]
        if beam["last"] != SPACE:
            scores[i] *= np.exp(_append(beam, SPACE, scorer, weights))
            beam["hash"] = _extend_hash(beam["hash"], SPACE)
        scores[i] *= np.exp(weights.lm * ngram_step(scorer.words, beam["word_node"], END)[0])
        slot = _slot(table, beams, beam["hash"])
        if table[slot] >= 0:
            scores[table[slot]] += scores[i]
        else:
            table[slot] = i
    result = np.empty(len(probabilities), np.int64)
    pointer = beams[scores[:num_beams].argmax()]["backpointer"]
    start = len(result)
    while pointer:
        start -= 1
        result[start] = backpointers[pointer, 1]
        pointer = backpointers[pointer, 0]
    return result[start:]
