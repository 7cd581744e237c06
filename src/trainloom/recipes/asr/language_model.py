"""A word n-gram model, made ready to guide the search of a recogniser with a given alphabet.

Small corpora leave many words unseen, most of all in inflected languages. So <unk> is spelt out:
a new word's probability is that of <unk> times that of its letters, under a character n-gram
model of the known words.

A recogniser has itself learnt which letters follow which, and the word model would count that
twice. So a letter trigram model is divided out, which makes the score a density ratio.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus import Corpus, is_corpus
from trainloom.audio.corpus.clip import lines_of
from trainloom.audio.decode import is_audio
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge
from trainloom.recipes.asr.config import AsrConfig, TextConfig
from trainloom.text.alphabet import Alphabet
from trainloom.text.arpa import is_arpa, parse_arpa
from trainloom.text.ngram import SPECIALS, UNKNOWN, NGrams, Tree, estimate
from trainloom.text.normalize import normalize
from trainloom.text.sentences import sentences

ORDER, SPELLING_ORDER, PRIOR_ORDER = 3, 6, 3
SPELT_WORDS = 100_000  # the commonest, from which spelling is learnt
PRIOR_WORDS = 50_000  # the most that are drawn to estimate the letter trigrams


class Lexicon(NamedTuple):
    """The known words as a tree of characters, whose root is node 0."""

    children: np.ndarray  # those of node n are children[n] up to children[n + 1]
    character: np.ndarray
    word: np.ndarray  # that ends at this node, or -1
    mass: np.ndarray  # the log of the summed unigram probabilities of all that start so


class LmScorer(NamedTuple):
    words: Tree
    spelling: Tree
    prior: Tree
    lexicon: Lexicon
    characters: np.ndarray  # of all classes in a row: each as a word of `spelling` and of `prior`
    starts: np.ndarray  # where each class begins in `characters`


def build_model(
    paths: Sequence[Path], order: int, text: TextConfig, corpus: CorpusConfig, reporter: Reporter
) -> NGrams:
    """From text files, folders of them, and the training transcripts of corpora."""
    raw = (sentence for path in paths for sentence in _sentences(path, corpus, reporter))
    split = filter(None, (normalize(one, text.lowercase, text.keep).split() for one in raw))
    if (first := next(split, None)) is None:
        raise TrainloomError(f"{abridge(map(str, paths))} has no words. Give plain text.")
    return estimate(itertools.chain([first], split), order)


def _sentences(path: Path, config: CorpusConfig, reporter: Reporter) -> Iterator[str]:
    if is_corpus(path, config):
        yield from (clip.text for clip in Corpus(path, config, reporter).part_for("train").clips)
        return
    if is_arpa(path) or is_audio(path.name):
        raise TrainloomError(f"{path} is not plain text. Give sentences, or a corpus.")
    texts = sorted(path.rglob("[!.]*.txt")) if path.is_dir() else [path]
    for file in texts:
        yield from (sentence for _, sentence in sentences(lines_of(file, config)))


def load_scorer(config: AsrConfig, alphabet: Alphabet, reporter: Reporter) -> LmScorer | None:
    """None if there is no language model, or none of its words can be written."""
    if not config.decode.lm:
        return None
    if is_arpa(path := Path(config.decode.lm)):
        model = parse_arpa(lines_of(path, config.corpus), path)
    else:
        model = build_model([path], ORDER, config.text, config.corpus, reporter)
    spelt = _writable(model, alphabet, config.text, str(path), reporter)
    return make_scorer(model, spelt, alphabet) if spelt else None


def _writable(
    model: NGrams, alphabet: Alphabet, text: TextConfig, name: str, reporter: Reporter
) -> dict[str, int]:
    """The words that the alphabet can write, the commonest first, with their ids."""
    spelt: dict[str, int] = {}
    unfit, changed = [], []
    for index in np.argsort(-model.levels[0].probability, kind="stable").tolist():
        if index >= len(SPECIALS):
            word = form = model.words[index]
            if alphabet.unknown(word):
                form = normalize(word, text.lowercase, text.keep)
            if not form or " " in form or alphabet.unknown(form):
                unfit.append(word)
            else:
                spelt.setdefault(form, index)
                changed += [word] * (form != word)
    total = len(model.words) - len(SPECIALS)
    if changed:
        reporter.warn(
            f"{len(changed):,} of the {total:,} words of {name} fit the alphabet only once their "
            f"case and punctuation are normalised, as they are now: {abridge(changed)}."
        )
    if unfit:
        lacking = abridge(alphabet.unknown("".join(unfit)), 12)
        reporter.warn(
            f"{len(unfit):,} of the {total:,} words of {name} do not fit the model's alphabet, "
            f"which lacks {lacking}: {abridge(unfit)}. "
            + ("They are never written." if spelt else "So the language model is not used.")
        )
    return spelt


def make_scorer(model: NGrams, spelt: dict[str, int], alphabet: Alphabet) -> LmScorer:
    spelling = estimate(list(spelt)[:SPELT_WORDS], SPELLING_ORDER)
    ids = {char: index for index, char in enumerate(spelling.words)}
    unigrams = np.exp(model.levels[0].probability)
    masses: dict[tuple[int, ...], float] = {}
    ends = {tuple(ids.get(char, UNKNOWN) for char in word): index for word, index in spelt.items()}
    for word, index in ends.items():
        for size in range(len(word) + 1):
            masses[word[:size]] = masses.get(word[:size], 0) + unigrams[index]
    nodes = {start: node for node, start in enumerate(sorted(masses, key=lambda s: (len(s), s)))}
    parents = np.array([nodes[start[:-1]] if start else -1 for start in nodes])
    lexicon = Lexicon(
        parents.searchsorted(np.arange(len(nodes) + 1)).astype(np.int32),
        np.array([start[-1] if start else 0 for start in nodes], np.int32),
        np.array([ends.get(start, -1) for start in nodes], np.int32),
        np.log([masses[start] for start in nodes]).astype(np.float32),
    )
    prior = estimate([" ".join(_drawn(model, spelt))], PRIOR_ORDER)
    tables = ids, {char: index for index, char in enumerate(prior.words)}
    rows = [[own.get(char, UNKNOWN) for own in tables] for char in "".join(alphabet.symbols)]
    starts = np.cumsum([0, *map(len, alphabet.symbols)])
    trees = model.tree(), spelling.tree(), prior.tree()
    return LmScorer(*trees, lexicon, np.array(rows, np.int32), starts)


def _drawn(model: NGrams, spelt: dict[str, int]) -> list[str]:
    """A text with each word about as often as the model expects it, in a random order."""
    count = min(len(model.levels[:2][-1].word), PRIOR_WORDS)
    ends = np.exp(model.levels[0].probability[list(spelt.values())]).cumsum()
    words, chosen = list(spelt), ends.searchsorted((np.arange(count) + 0.5) / count * ends[-1])
    return [words[at] for at in np.random.default_rng(0).permutation(chosen)]
