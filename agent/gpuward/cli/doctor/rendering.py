"""`gpuward doctor`: what is wrong, what could not be checked, and what is well."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from gpuward.cli.doctor.findings import Finding, Outcome
from gpuward.cli.layout import BLANK, GAP, STYLES, cell, counted, facts, paragraph


def summary(findings: list[Finding]) -> str:
    counts = Counter(finding.outcome for finding in findings)
    unrun = len({finding.check for finding in findings if finding.outcome is Outcome.SKIPPED})
    parts = [
        counted(counts[Outcome.PROBLEM], "problem")
        if counts[Outcome.PROBLEM]
        else "no problem found",
        counts[Outcome.WARNING] and counted(counts[Outcome.WARNING], "warning"),
        unrun and f"{counted(unrun, 'check')} could not run",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def lines_of(node: str, findings: list[Finding], width: int) -> Iterator[Text]:
    yield Text.assemble(cell(node, "bold"), ": ", cell(summary(findings)))
    alike: dict[tuple[Outcome, str, str], list[str]] = {}
    for finding in findings:
        alike.setdefault((finding.outcome, finding.detail, finding.fix), []).append(finding.check)
    last = None
    for (outcome, detail, fix), checks in alike.items():
        if fix or outcome is not last:
            yield BLANK
        last = outcome
        word = outcome.upper() if fix else outcome.replace("-", " ")
        text = ": ".join(filter(None, (", ".join(checks), detail)))
        yield from paragraph(cell(word.ljust(12), STYLES.get(outcome, "dim")), text, width)
        yield from facts([("Fix", fix)], width, GAP)
