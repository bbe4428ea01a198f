"""The text of `gpuward doctor`: what is wrong, what could not be checked, and what is well."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from gpuward.cli.doctor.findings import Finding, Outcome
from gpuward.cli.layout import BLANK, GAP, STYLES, cell, label, labelled, paragraph
from gpuward.cli.phrases import counted


def doctor_lines(node: str, findings: list[Finding], width: int) -> Iterator[Text]:
    yield Text.assemble(cell(node, "bold"), ": ", cell(_summary(findings)))
    # Checks that say the same thing, such as that there is no cluster, share a paragraph.
    alike: dict[tuple[Outcome, str, str], list[str]] = {}
    for finding in findings:
        alike.setdefault((finding.outcome, finding.detail, finding.fix), []).append(finding.check)
    previous = None
    for (outcome, detail, fix), checks in alike.items():
        if fix or outcome is not previous:
            yield BLANK
        previous = outcome
        word = outcome.upper() if fix else outcome.replace("-", " ")
        text = ": ".join(filter(None, (", ".join(checks), detail)))
        yield from paragraph(label(word, STYLES.get(outcome, "dim")), text, width)
        yield from labelled([("Fix", fix)], width, GAP)


def _summary(findings: list[Finding]) -> str:
    counts = Counter(finding.outcome for finding in findings)
    problems = counts[Outcome.PROBLEM]
    parts = [counted(problems, "problem") if problems else "no problem found"]
    if warnings := counts[Outcome.WARNING]:
        parts.append(counted(warnings, "warning"))
    if skipped := {finding.check for finding in findings if finding.outcome is Outcome.SKIPPED}:
        parts.append(f"{counted(len(skipped), 'check')} could not run")
    return ", ".join(parts)
