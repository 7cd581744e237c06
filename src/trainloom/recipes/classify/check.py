"""`trainloom check classify`."""

from trainloom.engine.reporter import Findings, Reporter
from trainloom.recipes.classify.config import ClassifyConfig
from trainloom.recipes.classify.recipe import ClassifyRecipe
from trainloom.recipes.shared.encoders import checks

IMBALANCED = 3  # the commonest label's count over the rarest's


def check(config: ClassifyConfig, reporter: Reporter) -> Findings:
    findings, rows = checks.check_rows(ClassifyRecipe, config, reporter)
    checks.report_labels(rows, findings)
    if counts := list(findings.record["labels"].values()):
        ratio = findings.record["imbalance"] = counts[0] / counts[-1]
        findings.facts["imbalance"] = (
            f"the commonest label is on {counts[0] / len(rows):.0%} of the texts, and {ratio:.1f} "
            "times as common as the rarest" + ". Judge by f1, not accuracy." * (ratio >= IMBALANCED)
        )
    if several := [row.where for row in rows if len(row.labels) > 1]:
        findings.facts["several labels"] = f"{len(several):,} of the texts, such as {several[0]}"
    checks.report_duplicates(rows, findings)
    return findings
