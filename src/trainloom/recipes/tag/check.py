"""`trainloom check tag`."""

from trainloom.engine.reporter import Findings, Reporter
from trainloom.errors import abridge
from trainloom.recipes.shared.encoders import checks
from trainloom.recipes.tag.config import TagConfig
from trainloom.recipes.tag.entities import entities_in, marks_entities
from trainloom.recipes.tag.recipe import TagRecipe


def check(config: TagConfig, reporter: Reporter) -> Findings:
    findings, rows = checks.check_rows(TagRecipe, config, reporter)
    counts = {"words": sum(len(row.words) for row in rows)}
    checks.report_labels(rows, findings)
    tags = list(findings.record["labels"])
    if not (others := [tag for tag in tags if not marks_entities([tag])]):
        counts["entities"] = sum(len(entities_in(row.labels)) for row in rows)
    elif any(tag.startswith("B-") for tag in tags):
        findings.facts["odd tags"] = (
            f"{abridge(others)}. Entities are scored only if all tags are like O, B-X and I-X."
        )
    findings.record |= counts
    findings.facts |= {name: f"{count:,} for training" for name, count in counts.items()}
    checks.report_duplicates(rows, findings)
    return findings
