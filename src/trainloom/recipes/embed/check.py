"""`trainloom check embed`."""

from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.embed.config import EmbedConfig
from trainloom.recipes.embed.recipe import EmbedRecipe
from trainloom.recipes.shared.encoders import checks


def check(config: EmbedConfig, reporter: Reporter) -> Findings:
    findings, rows = checks.check_rows(EmbedRecipe, config, reporter)
    count = findings.record["hard_negatives"] = sum(len(row.texts) - 2 for row in rows)
    findings.facts["hard negatives"] = f"{count:,}"
    checks.report_duplicates(rows, findings)
    alike = [{"where": row.where} for row in rows if row.texts[0] == row.texts[1]]
    findings.add("identical", f"Pairs of the same text twice: {len(alike):,}", alike, "{where}")
    return findings
