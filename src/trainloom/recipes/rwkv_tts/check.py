"""`trainloom check rwkv-tts`."""

from dataclasses import replace

from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import pluralize
from trainloom.recipes.rwkv_tts.config import RwkvTtsConfig
from trainloom.recipes.rwkv_tts.data import RwkvTtsReader, TokenExamples


def check(config: RwkvTtsConfig, reporter: Reporter) -> Findings:
    paths = {name: RwkvTtsReader.locate(name) for name in (*config.train, *config.valid)}
    tokenized = {
        name: splits
        for name, path in paths.items()
        if (splits := RwkvTtsReader.token_splits(config, path))
    }
    audio_config = replace(
        config,
        train=tuple(name for name in config.train if name not in tokenized),
        valid=tuple(name for name in config.valid if name not in tokenized),
    )
    findings = RwkvTtsReader.check_data(audio_config, reporter, config.stage == "sft")
    if not tokenized:
        return findings
    datasets = [
        (split, TokenExamples(config, files, RwkvTtsReader.default_speaker(config, paths[name])))
        for name, splits in tokenized.items()
        for split, files in splits.items()
    ]
    findings.record["usable"] += sum(len(examples) for _, examples in datasets)
    findings.record["layouts"].append("ready tokens")
    findings.facts["layout"] = ", ".join(findings.record["layouts"])
    findings.facts["usable"] = pluralize(findings.record["usable"], "clip")
    for split in dict(datasets):
        total = sum(int(examples.lengths.sum()) for name, examples in datasets if name == split)
        findings.facts[f"ready for {split}"] = f"{total:,} tokens of audio and text"
    findings.lists.pop(f"Skipped: {len(findings.record['skipped']):,}", None)
    skipped_rows = [vars(row) for _, examples in datasets for row in examples.skipped]
    skipped = findings.record["skipped"] + skipped_rows
    findings.add("skipped", f"Skipped: {len(skipped):,}", skipped, "{where}: {why}", len(skipped))
    return findings
