"""`trainloom check bert`."""

from collections import Counter
from dataclasses import replace

import numpy as np

from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import prepare
from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import TrainloomError
from trainloom.recipes.bert.config import BertConfig
from trainloom.recipes.bert.data import BertReader as Reading
from trainloom.recipes.bert.objective import CONTINUES, UNPAIRED, UNRELATED, sentence_pair
from trainloom.recipes.bert.passages import Passages
from trainloom.text.character_checks import count_characters, script_of
from trainloom.text.documents import LAYOUTS
from trainloom.text.store import Documents, sample
from trainloom.text.tokenizer import TOKENIZER, Subwords

SAMPLE_BYTES, PAIRS, COPIES_NAMED = 1 << 22, 2000, 1000
_TWINS = {"yeh": ("ي", "ی"), "kaf": ("ك", "ک"), "digits": ("٠١٢٣٤٥٦٧٨٩0123456789", "۰۱۲۳۴۵۶۷۸۹")}


def check(config: BertConfig, reporter: Reporter) -> Findings:
    named = [*((name, "train") for name in config.train), *((n, "valid") for n in config.valid)]
    sets = [Reading.read(config, Reading.locate(name), use, reporter) for name, use in named]  # type: ignore[arg-type]
    sets += [own.valid for own in sets if isinstance(own.valid, Documents) and not config.valid]
    layouts = list(dict.fromkeys(layout for own in sets for layout in own.layouts))
    found = Findings({"usable": sum(map(len, sets)), "layouts": layouts})
    found.facts["layout"] = "; ".join(map(LAYOUTS.__getitem__, layouts)) or "none"
    _count(found, "documents", found.record["usable"])
    if all(map(len, sets)):  # else training would stop, at the empty one
        _describe(config, Split(sets), found, reporter)
    skipped = [vars(one) for own in sets for one in own.skipped]
    found.add("skipped", f"Skipped: {len(skipped):,}", skipped, "{where}: {why}", 100)
    return found


def _count(found: Findings, name: str, count: int) -> None:
    found.record[name], found.facts[name] = count, f"{count:,}"


def _describe(config: BertConfig, every: Split, found: Findings, reporter: Reporter) -> None:
    data = prepare(Reading, config, Reporter())
    assets = Reading.fit(config, data.train, reporter)
    unpaired = replace(config, objective=replace(config.objective, next_sentence=False))
    encoded = Reading.encode(unpaired, assets, {"test": every}, reporter)["test"]
    passages = [own for own in encoded.sets if isinstance(own, Passages)]
    _count(found, "sentences", sum(own.total("sentences") for own in passages))
    _count(found, "tokens", int(encoded.lengths.sum(dtype=float)))
    subwords = Subwords(assets[TOKENIZER])
    rate = sum(own.total("unknown") for own in passages) / found.record["tokens"]
    found.record["unknown_rate"] = rate
    found.facts["unknown"] = f"{rate:.3%} of the tokens, with {len(subwords):,} entries"
    _scripts(every, config, found)
    _copies(every, found)
    try:
        train = data.encoded(Reading, config, assets, reporter).train
    except TrainloomError as problem:
        found.record["next_sentence"], found.facts["pairs"] = None, str(problem)
        return
    if config.objective.next_sentence:
        rng, room = np.random.default_rng(0), config.objective.room
        drawn = rng.integers(len(train), size=PAIRS).tolist()
        labels = Counter(sentence_pair(subwords, train, index, room, rng).label for index in drawn)
        names = {"true": CONTINUES, "false": UNRELATED, "unpaired": UNPAIRED}
        shares = found.record["next_sentence"] = {k: labels[v] / PAIRS for k, v in names.items()}
        found.facts["pairs"] = ", ".join(f"{share:.0%} {name}" for name, share in shares.items())


def _scripts(every: Split, config: BertConfig, found: Findings) -> None:
    counts, scripts = count_characters(sample(every, SAMPLE_BYTES)), Counter[str]()
    for char, count in counts.items():
        scripts[script_of(char).title()] += count
    del scripts[""]
    shares = found.record["scripts"] = {k: n / scripts.total() for k, n in scripts.most_common()}
    shown = (f"{share:.1%} {name}" for name, share in shares.items() if share >= 0.001)
    found.facts["scripts"] = ", ".join(shown) or "no letters"
    mixed = [
        name
        for name, twins in _TWINS.items()
        if name not in config.text.fold and all(any(map(counts.get, chars)) for chars in twins)
    ]
    if mixed:
        cure = f"To unify them, give --text.fold {','.join([*config.text.fold, *mixed])}."
        found.facts["spelling"] = f"Two forms of {' and '.join(mixed)} occur. {cure}"


def _copies(every: Split, found: Findings) -> None:
    _, firsts, kinds = np.unique(every.column("digests"), return_index=True, return_inverse=True)
    originals = firsts[kinds]
    copies = np.flatnonzero(originals != np.arange(len(every)))
    _count(found, "duplicates", len(copies))
    rows = [
        {"where": every.name(index), "same_as": every.name(int(originals[index]))}
        for index in copies[:COPIES_NAMED].tolist()
    ]
    found.add("copies", "Duplicates, which are kept", rows, "{where} repeats {same_as}")
