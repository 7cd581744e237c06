"""`trainloom check rwkv-tts`."""

from dataclasses import replace

from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import pluralize
from trainloom.recipes.rwkv_tts.config import RwkvTtsConfig
from trainloom.recipes.rwkv_tts.data import RwkvTtsReader as Reading
from trainloom.recipes.rwkv_tts.data import TokenExamples


def check(config: RwkvTtsConfig, reporter: Reporter) -> Findings:
    paths = {name: Reading.locate(name) for name in (*config.train, *config.valid)}
    ready = {name: own for name, path in paths.items() if (own := Reading.ready(config, path))}
    train, valid = (tuple(n for n in own if n not in ready) for own in (config.train, config.valid))
    found = Reading.check_data(
        replace(config, train=train, valid=valid), reporter, config.stage == "sft"
    )
    if not ready:
        return found
    sets = [
        (split, TokenExamples(config, files, Reading.unnamed(config, paths[name])))
        for name, splits in ready.items()
        for split, files in splits.items()
    ]
    found.record["usable"] += sum(len(own) for _, own in sets)
    found.record["layouts"].append("ready tokens")
    found.facts["layout"] = ", ".join(found.record["layouts"])
    found.facts["usable"] = pluralize(found.record["usable"], "clip")
    for split in dict(sets):
        total = sum(int(own.lengths.sum()) for name, own in sets if name == split)
        found.facts[f"ready for {split}"] = f"{total:,} tokens of audio and text"
    found.lists.pop(f"Skipped: {len(found.record['skipped']):,}", None)
    skipped = found.record["skipped"] + [vars(one) for _, own in sets for one in own.skipped]
    found.add("skipped", f"Skipped: {len(skipped):,}", skipped, "{where}: {why}", len(skipped))
    return found
