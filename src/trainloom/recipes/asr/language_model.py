"""A word n-gram model, prepared for the beam search of a recogniser with a given alphabet.

Small corpora leave many words unseen, most of all in inflected languages. So <unk> is spelt out:
an out-of-vocabulary word's probability is that of <unk> times that of its letters, under a
character n-gram model of the known words.

A recogniser has its own internal model of which letters follow which, and the word model would
count that twice. So a character trigram prior is divided out, which gives a density ratio.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainloom.audio.config import CorpusConfig
from trainloom.audio.corpus import Corpus, is_corpus
from trainloom.audio.corpus.tar_files import is_tar
from trainloom.audio.decode import is_audio
from trainloom.audio.recordings import without_audio
from trainloom.engine.data.assets import Assets
from trainloom.engine.data.examples import Split
from trainloom.engine.reporter import Reporter
from trainloom.errors import TrainloomError, abridge
from trainloom.recipes.asr.config import AsrConfig
from trainloom.recipes.asr.sections import OWN_LM, TextConfig
from trainloom.storage import remote
from trainloom.storage.records import Records
from trainloom.storage.remote_copy import local_copy
from trainloom.text.alphabet import Alphabet
from trainloom.text.arpa import is_arpa, parse_arpa
from trainloom.text.decoding import read_text, stream_parts
from trainloom.text.ngram import SPECIALS, UNKNOWN, NGrams, Tree, estimate
from trainloom.text.sentences import sentences

LM_TEXT = "lm.txt"  # an asset
MAX_SENTENCES = 100_000  # in it, of the transcripts and again of added text
ORDER, SPELLING_ORDER, PRIOR_ORDER = 3, 6, 3
MAX_SPELLING_WORDS = 100_000  # the most frequent words train the spelling model
MAX_PRIOR_WORDS = 50_000  # sampled to estimate the character prior


class Lexicon(NamedTuple):
    """The known words as a trie of characters, whose root is node 0."""

    children: np.ndarray  # those of node n are children[n] up to children[n + 1]
    character: np.ndarray
    word: np.ndarray  # that ends at this node, or -1
    mass: np.ndarray  # log of the summed unigram probabilities of the words with this prefix


class LmScorer(NamedTuple):
    words: Tree
    spelling: Tree
    prior: Tree
    lexicon: Lexicon
    characters: np.ndarray  # (characters of all classes, 2): their ids in `spelling` and `prior`
    starts: np.ndarray  # where each class begins in `characters`


def local_path(name: str) -> Path:
    """Of a language model, a text or a corpus, which may be in a store."""
    return local_copy(name, is_tar) if remote.is_url(name) else Path(name)


def build_model(
    paths: Sequence[Path], order: int, text: TextConfig, corpus: CorpusConfig, reporter: Reporter
) -> NGrams:
    """Estimates n-grams from text files, folders of them, and corpora's training transcripts."""
    return estimate(_word_lists(paths, text, corpus, reporter), order)


def training_text(config: AsrConfig, train: Split, reporter: Reporter) -> Assets:
    """The asset that a model's own language model is estimated from: sorted sentences."""
    if config.decode.lm is None:
        return {}
    rng = np.random.default_rng(config.seed)
    sample = rng.choice(len(train), min(len(train), MAX_SENTENCES), replace=False)
    lines = [example.text for example in without_audio(train.subset(sample))]
    added = Records(map(" ".join, _added_text(config, reporter)))
    chosen = rng.choice(len(added), min(len(added), MAX_SENTENCES), replace=False)
    if len(added) > MAX_SENTENCES:
        reporter.warn(
            f"The model carries {MAX_SENTENCES:,} of the {len(added):,} sentences of "
            "--decode.add-text. To use all, give `trainloom lm`'s file as --decode.lm later."
        )
    lines += map(added.__getitem__, chosen.tolist())
    return {LM_TEXT: "".join(f"{line}\n" for line in sorted(lines) if line.strip()).encode()}


def _added_text(config: AsrConfig, reporter: Reporter) -> Iterator[list[str]]:
    for path in map(local_path, config.decode.add_text):
        yield from _word_lists([path], config.text, config.corpus, reporter)


def _word_lists(
    paths: Sequence[Path], text: TextConfig, corpus: CorpusConfig, reporter: Reporter
) -> Iterator[list[str]]:
    raw = (sentence for path in paths for sentence in _sentences(path, corpus, reporter))
    word_lists = filter(None, (text.normalize(sentence).split() for sentence in raw))
    if (first := next(word_lists, None)) is None:
        raise TrainloomError(f"{abridge(map(str, paths))} has no words. Give plain text.")
    return itertools.chain([first], word_lists)


def _sentences(path: Path, config: CorpusConfig, reporter: Reporter) -> Iterator[str]:
    if is_corpus(path, config):
        yield from (clip.text for clip in Corpus(path, config, reporter).part_for("train").clips)
        return
    if is_arpa(path) or is_audio(path.name):
        raise TrainloomError(f"{path} is not plain text. Give sentences, or a corpus.")
    texts = sorted(path.rglob("[!.]*.txt")) if path.is_dir() else [path]
    for file in texts:
        lines = read_text(file, config.encoding, "--corpus.encoding").split("\n")
        yield from (sentence for _, sentence in sentences(lines))


def load_scorer(
    config: AsrConfig, alphabet: Alphabet, assets: Assets, reporter: Reporter
) -> tuple[LmScorer | None, Collection[str]]:
    """With its words. None if there is no language model, or no word of it fits the alphabet."""
    name, added = config.decode.lm, config.decode.add_text
    own = [line.split() for line in assets.get(LM_TEXT, b"").decode(errors="replace").splitlines()]
    if added and name != OWN_LM:
        raise TrainloomError(
            "--decode.add-text adds to the model's own language model. Drop it, or --decode.lm."
        )
    if not name or (name == OWN_LM and not (own or added)):
        return None, set(itertools.chain.from_iterable(own))
    if name == OWN_LM:
        model = estimate(itertools.chain(own, _added_text(config, reporter)), ORDER)
        name = "the language model"
    elif is_arpa(path := local_path(name)):
        numbered = stream_parts(path, config.corpus.encoding, "--corpus.encoding")
        model = parse_arpa((line for _, line in numbered), path)
    else:
        model = build_model([path], ORDER, config.text, config.corpus, reporter)
    word_ids = _spellable_words(model, alphabet, config.text, name, reporter)
    return make_scorer(model, word_ids, alphabet) if word_ids else None, word_ids.keys()


def _spellable_words(
    model: NGrams, alphabet: Alphabet, text: TextConfig, name: str, reporter: Reporter
) -> dict[str, int]:
    """The words that fit the alphabet, the most frequent first, with their ids."""
    word_ids: dict[str, int] = {}
    unspellable, normalized = [], []
    for index in np.argsort(-model.levels[0].probability, kind="stable").tolist():
        if index >= len(SPECIALS):
            word = form = model.words[index]
            if alphabet.unknown(word):
                form = text.normalize(word)
            if not form or " " in form or alphabet.unknown(form):
                unspellable.append(word)
            else:
                word_ids.setdefault(form, index)
                if form != word:
                    normalized.append(word)
    total = len(model.words) - len(SPECIALS)
    if normalized:
        reporter.warn(
            f"{len(normalized):,} of the {total:,} words of {name} fit the alphabet only once "
            f"their case and punctuation are normalised, as they are now: {abridge(normalized)}."
        )
    if unspellable:
        missing = abridge(alphabet.unknown("".join(unspellable)), 12)
        reporter.warn(
            f"{len(unspellable):,} of the {total:,} words of {name} do not fit the model's "
            f"alphabet, which lacks {missing}: {abridge(unspellable)}. "
            + ("They are never written." if word_ids else "So the language model is not used.")
        )
    return word_ids


def make_scorer(model: NGrams, word_ids: dict[str, int], alphabet: Alphabet) -> LmScorer:
    spelling = estimate(list(word_ids)[:MAX_SPELLING_WORDS], SPELLING_ORDER)
    ids = {char: index for index, char in enumerate(spelling.words)}
    unigrams = np.exp(model.levels[0].probability)
    masses: dict[tuple[int, ...], float] = {}
    ids_by_spelling = {
        tuple(ids.get(char, UNKNOWN) for char in word): index for word, index in word_ids.items()
    }
    for word, index in ids_by_spelling.items():
        for size in range(len(word) + 1):
            masses[word[:size]] = masses.get(word[:size], 0) + unigrams[index]
    nodes = {
        prefix: node for node, prefix in enumerate(sorted(masses, key=lambda key: (len(key), key)))
    }
    parents = np.array([nodes[prefix[:-1]] if prefix else -1 for prefix in nodes])
    lexicon = Lexicon(
        parents.searchsorted(np.arange(len(nodes) + 1)).astype(np.int32),
        np.array([prefix[-1] if prefix else 0 for prefix in nodes], np.int32),
        np.array([ids_by_spelling.get(prefix, -1) for prefix in nodes], np.int32),
        np.log([masses[prefix] for prefix in nodes]).astype(np.float32),
    )
    prior = estimate([" ".join(_sample_words(model, word_ids))], PRIOR_ORDER)
    tables = ids, {char: index for index, char in enumerate(prior.words)}
    rows = [[table.get(char, UNKNOWN) for table in tables] for char in "".join(alphabet.symbols)]
    starts = np.cumsum([0, *map(len, alphabet.symbols)])
    trees = model.tree(), spelling.tree(), prior.tree()
    return LmScorer(*trees, lexicon, np.array(rows, np.int32), starts)


def _sample_words(model: NGrams, word_ids: dict[str, int]) -> list[str]:
    """A text with each word about as frequent as its unigram probability, in random order."""
    count = min(len(model.levels[:2][-1].word), MAX_PRIOR_WORDS)
    cumulative = np.exp(model.levels[0].probability[list(word_ids.values())]).cumsum()
    words = list(word_ids)
    chosen = cumulative.searchsorted((np.arange(count) + 0.5) / count * cumulative[-1])
    return [words[index] for index in np.random.default_rng(0).permutation(chosen)]
