"""CTC prefix beam search (Hannun et al., 2014), compiled.

A prefix holds its probabilities of ending in a blank and in a label, with the language model's
part multiplied in. They are rescaled at every frame, so the search needs no logarithms.

An unfinished word is charged the probability that any word starts so. Its closing space, or the
end of the clip, replaces that with the word's own probability in its context.
"""

from typing import NamedTuple

import numpy as np

from trainloom.ops.jit import compiled, inlined
from trainloom.recipes.asr.language_model import LmScorer
from trainloom.text.alphabet import BLANK, SPACE
from trainloom.text.ngram import END, START, UNKNOWN, Tree

Array = np.ndarray


class Weights(NamedTuple):
    words: float
    prior: float  # of the letter model that is divided out
    bonus: float  # for each word


_PREFIX = np.dtype(
    [
        ("blank", np.float64),
        ("label", np.float64),
        ("entry", np.float64),  # the language model's factor for the last label
        ("spelt", np.float64),  # the log probability of the open word's letters, as a new word
        ("ahead", np.float64),  # what the open word has been charged, as a log probability
        ("hash", np.uint64),
        ("last", np.int32),
        ("trail", np.int32),  # its place among the trails; for a new prefix, its parent's
        ("new", np.int32),
        ("history", np.int32),  # nodes of the word, spelling and prior models, and the lexicon
        ("letters", np.int32),
        ("prior", np.int32),
        ("known", np.int32),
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
def follow(tree: Tree, node: int, word: int) -> tuple[float, int]:
    """The log probability of `word` after the n-gram `node`, and the n-gram that it makes."""
    paid = 0.0
    while node:
        found = _child(tree.children, tree.word, node, word)
        if found >= 0:
            return paid + tree.probability[found], found
        paid, node = paid + tree.backoff[node], tree.suffix[node]
    return paid + tree.probability[1 + word], 1 + word


@inlined
def _extended(hashed: np.uint64, label: int) -> np.uint64:
    mixed = (hashed + np.uint64(label)) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(29))


@inlined
def _slot(table: Array, beams: Array, hashed: np.uint64) -> int:
    """Where the beam with this hash is in `table`, or where it would go."""
    at = int(np.int64(hashed >> np.uint64(40))) & (len(table) - 1)
    while table[at] >= 0 and beams[table[at]]["hash"] != hashed:
        at = (at + 1) & (len(table) - 1)
    return at


@inlined
def _append(prefix: Array, label: int, guide: LmScorer, weights: Weights) -> float:
    """Move a prefix's language state past `label`, and return the change in its log score."""
    words, lexicon, charged = guide.words, guide.lexicon, prefix["ahead"]
    refund = 0.0
    for at in range(guide.starts[label], guide.starts[label + 1]):
        score, prefix["prior"] = follow(guide.prior, prefix["prior"], guide.characters[at, 1])
        refund -= weights.prior * score
    if label == SPACE:
        score, history = follow(words, prefix["history"], UNKNOWN)
        score += prefix["spelt"] + follow(guide.spelling, prefix["letters"], END)[0]
        if prefix["known"] >= 0 and lexicon.word[prefix["known"]] >= 0:
            own, history = follow(words, prefix["history"], lexicon.word[prefix["known"]])
            score = np.logaddexp(score, own)
        prefix["history"], prefix["letters"], prefix["known"] = history, 1 + START, 0
        prefix["spelt"] = prefix["ahead"] = 0
        return weights.words * (score - charged) + refund + weights.bonus
    for at in range(guide.starts[label], guide.starts[label + 1]):
        character = guide.characters[at, 0]
        score, prefix["letters"] = follow(guide.spelling, prefix["letters"], character)
        prefix["spelt"] += score
        known = prefix["known"]
        if known >= 0:
            prefix["known"] = _child(lexicon.children, lexicon.character, known, character)
    prefix["ahead"] = words.probability[1 + UNKNOWN] + prefix["spelt"]
    if prefix["known"] >= 0:
        prefix["ahead"] = np.logaddexp(prefix["ahead"], lexicon.mass[prefix["known"]])
    return weights.words * (prefix["ahead"] - charged) + refund


@compiled
def search(
    probabilities: Array,
    guide: LmScorer,
    weights: Weights,
    width: int,
    most_labels: int,
    label_floor: float,
    prefix_floor: float,
) -> Array:
    """The best labels for (frames, classes). Floors are shares of the frame's best."""
    beams, found = np.zeros(width, _PREFIX), np.zeros(width * (most_labels + 1), _PREFIX)
    scores, labels = np.empty(len(found)), np.empty(probabilities.shape[1], np.int64)
    trails, trail_count = np.zeros((len(probabilities) * width + 1, 2), np.int32), 1
    table = np.empty(4 << int(np.ceil(np.log2(width))), np.int32)
    first, count = beams[0], 1
    first["blank"], first["last"], first["hash"] = 1, SPACE, 1
    first["history"] = first["letters"] = 1 + START

    for row in probabilities:
        floor, active = row.max() * label_floor, 0
        for label in range(1, len(row)):
            if row[label] >= floor:
                labels[active], active = label, active + 1
        if active > most_labels:
            labels[:most_labels], active = 1 + np.argsort(-row[1:])[:most_labels], most_labels

        best = 1e-300
        table[:] = -1
        for i in range(count):
            old, found[i] = beams[i], beams[i]
            table[_slot(table, beams, old["hash"])] = i
            # Further spaces change no text, so they count as repeats.
            repeating = old["label"] + old["blank"] * (old["last"] == SPACE)
            found[i]["blank"] = (old["blank"] + old["label"]) * row[BLANK]
            found[i]["label"] = repeating * row[old["last"]]
            best = max(best, found[i]["blank"] + found[i]["label"])
        total = count
        for i in range(count):
            old = beams[i]
            for label in labels[:active]:
                if label == SPACE and old["last"] == SPACE:
                    continue
                mass = (old["blank"] + old["label"] * (label != old["last"])) * row[label]
                hashed = _extended(old["hash"], label)
                same = table[_slot(table, beams, hashed)]
                if same >= 0:
                    found[same]["label"] += mass * found[same]["entry"]
                elif mass >= best * prefix_floor or label == SPACE:  # a letter seldom gains
                    found[total] = old
                    new = found[total]
                    new["entry"] = np.exp(_append(new, label, guide, weights))
                    new["blank"], new["label"] = 0, mass * new["entry"]
                    new["hash"], new["last"], new["new"] = hashed, label, 1
                    best, total = max(best, new["label"]), total + 1

        above = 0
        for i in range(total):
            scores[above] = found[i]["blank"] + found[i]["label"]
            above += scores[above] >= best * prefix_floor
        floor = best * prefix_floor
        if above > width:
            floor = np.partition(scores[:above], above - width)[above - width]
        kept = 0
        for i in range(total):
            if found[i]["blank"] + found[i]["label"] >= floor and kept < width:
                beams[kept] = found[i]
                beam, kept = beams[kept], kept + 1
                beam["blank"], beam["label"] = beam["blank"] / best, beam["label"] / best
                if beam["new"]:
                    trails[trail_count, 0], trails[trail_count, 1] = beam["trail"], beam["last"]
                    beam["trail"], beam["new"], trail_count = trail_count, 0, trail_count + 1
        count = kept or count

    # A prefix and the same with a space are one text.
    table[:] = -1
    for i in range(count):
        beam = beams[i]
        scores[i] = beam["blank"] + beam["label"]
        if beam["last"] != SPACE:
            scores[i] *= np.exp(_append(beam, SPACE, guide, weights))
            beam["hash"] = _extended(beam["hash"], SPACE)
        scores[i] *= np.exp(weights.words * follow(guide.words, beam["history"], END)[0])
        slot = _slot(table, beams, beam["hash"])
        if table[slot] >= 0:
            scores[table[slot]] += scores[i]
        else:
            table[slot] = i
    result, trail = np.empty(len(probabilities), np.int64), beams[scores[:count].argmax()]["trail"]
    at = len(result)
    while trail:
        at -= 1
        result[at], trail = trails[trail, 1], trails[trail, 0]
    return result[at:]
