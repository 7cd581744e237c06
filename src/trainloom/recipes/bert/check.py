"""`trainloom check bert`."""

from collections import Counter
from dataclasses import replace

import numpy as np

from trainloom.engine.data.examples import Split
from trainloom.engine.data.prepare import prepare
from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import TrainloomError
from trainloom.recipes.bert.config import BertConfig
from trainloom.recipes.bert.data import BertReader
from trainloom.recipes.bert.objective import CONTINUES, UNPAIRED, UNRELATED, sentence_pair
from trainloom.recipes.bert.passages import Passages
from trainloom.text.character_checks import count_characters, script_of
from trainloom.text.documents import LAYOUTS
from trainloom.text.store import Documents, first_copies, sample
from trainloom.text.tokenizer import TOKENIZER, Subwords

SAMPLE_BYTES, NUM_PAIRS, MAX_DUPLICATES_LISTED = 1 << 22, 2000, 1000
_SPELLING_VARIANTS = {
    "yeh": ("ي", "ی"),
    "kaf": ("ك", "ک"),
    "digits": ("٠١٢٣٤٥٦٧٨٩0123456789", "۰۱۲۳۴۵۶۷۸۹"),
}


def check(config: BertConfig, reporter: Reporter) -> Findings:
    sets = [
        BertReader.read(config, BertReader.locate(name), "train", reporter) for name in config.train
    ]
    sets += [
        BertReader.read(config, BertReader.locate(name), "valid", reporter) for name in config.valid
    ]
    sets += [
        dataset.valid
        for dataset in sets
        if isinstance(dataset.valid, Documents) and not config.valid
    ]
    layouts = list(dict.fromkeys(layout for dataset in sets for layout in dataset.layouts))
    findings = Findings({"usable": sum(map(len, sets)), "layouts": layouts})
    findings.record["unused_columns"] = [
        name for dataset in sets for name in dataset.unused_columns
    ]
    findings.facts["layout"] = "; ".join(map(LAYOUTS.__getitem__, layouts)) or "none"
    _add_count(findings, "documents", findings.record["usable"])
    if all(map(len, sets)):  # otherwise training would refuse the empty data set
        _describe(config, Split(sets), findings, reporter)
    skipped = [vars(row) for dataset in sets for row in dataset.skipped]
    findings.add("skipped", f"Skipped: {len(skipped):,}", skipped, "{where}: {why}", 100)
    return findings


def _add_count(findings: Findings, name: str, count: int) -> None:
    findings.record[name], findings.facts[name] = count, f"{count:,}"


def _describe(config: BertConfig, corpus: Split, findings: Findings, reporter: Reporter) -> None:
    data = prepare(BertReader, config, Reporter())
    assets = BertReader.fit(config, data.train, reporter)
    unpaired = replace(config, objective=replace(config.objective, next_sentence=False))
    encoded = BertReader.encode(unpaired, assets, {"test": corpus}, reporter)["test"]
    passages = [dataset for dataset in encoded.sets if isinstance(dataset, Passages)]
    _add_count(findings, "sentences", sum(dataset.total("sentences") for dataset in passages))
    _add_count(findings, "tokens", int(encoded.lengths.sum(dtype=float)))
    subwords = Subwords(assets[TOKENIZER])
    rate = sum(dataset.total("unknown") for dataset in passages) / findings.record["tokens"]
    findings.record["unknown_rate"] = rate
    findings.facts["unknown"] = f"{rate:.3%} of the tokens, with a vocabulary of {len(subwords):,}"
    _report_scripts(corpus, config, findings)
    _report_duplicates(corpus, config, findings)
    try:
        train = data.encoded(BertReader, config, assets, reporter).train
    except TrainloomError as error:
        findings.record["next_sentence"], findings.facts["pairs"] = None, str(error)
        return
    if config.objective.next_sentence:
        rng = np.random.default_rng(0)
        max_tokens = config.objective.max_text_tokens
        indices = rng.integers(len(train), size=NUM_PAIRS).tolist()
        labels = Counter(
            sentence_pair(subwords, train, index, max_tokens, rng).label for index in indices
        )
        names = {"true": CONTINUES, "false": UNRELATED, "unpaired": UNPAIRED}
        shares = {name: labels[label] / NUM_PAIRS for name, label in names.items()}
        findings.record["next_sentence"] = shares
        findings.facts["pairs"] = ", ".join(f"{share:.0%} {name}" for name, share in shares.items())


def _report_scripts(corpus: Split, config: BertConfig, findings: Findings) -> None:
    counts = count_characters(sample(corpus, SAMPLE_BYTES))
    scripts = Counter[str]()
    for char, count in counts.items():
        scripts[script_of(char).title()] += count
    del scripts[""]
    shares = {script: count / scripts.total() for script, count in scripts.most_common()}
    findings.record["scripts"] = shares
    shown = (f"{share:.1%} {name}" for name, share in shares.items() if share >= 0.001)
    findings.facts["scripts"] = ", ".join(shown) or "no letters"
    mixed = [
        name
        for name, variants in _SPELLING_VARIANTS.items()
        if name not in config.text.fold and all(any(map(counts.get, chars)) for chars in variants)
    ]
    if mixed:
        hint = f"To unify them, give --text.fold {','.join([*config.text.fold, *mixed])}."
        findings.facts["spelling"] = f"Two forms of {' and '.join(mixed)} occur. {hint}"


def _report_duplicates(corpus: Split, config: BertConfig, findings: Findings) -> None:
    originals = first_copies(corpus)
    duplicates = np.flatnonzero(originals != np.arange(len(corpus)))
    _add_count(findings, "duplicates", len(duplicates))
    rows = [
        {"where": corpus.name(index), "same_as": corpus.name(int(originals[index]))}
        for index in duplicates[:MAX_DUPLICATES_LISTED].tolist()
    ]
    fate = (
        "training drops"
        if config.corpus.drop_duplicates
        else "are kept without --corpus.drop-duplicates true"
    )
    findings.add("copies", f"Duplicates, which {fate}", rows, "{where} repeats {same_as}")
