"""Turns a judgement into the answer's fields, and says it in a few sentences."""

import math
from typing import TypedDict

from gpuward.cli.fleet.job.answer import Blame, Finding, Member, Period, Speeds, Unseen
from gpuward.cli.fleet.job.facts import Gap, Hold
from gpuward.cli.fleet.job.judge import Judgement, Role, Weighed
from gpuward.cli.fleet.job.runs import Run
from gpuward.cli.phrases import to_the_second
from gpuward.health.catalogue import Catalogue
from gpuward.model.events import timestamp

MOST_NAMED = 6


class Findings(TypedDict):
    """The fields of an `Answer` that come from a judgement."""

    verdict: Blame
    message: str
    cause: Finding | None
    consequences: list[Finding]
    other_findings: list[Finding]


def listed(words: list[str]) -> str:
    if len(words) > MOST_NAMED:
        words = [*words[: MOST_NAMED - 1], f"{len(words) - MOST_NAMED + 1} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def period_of(run: Run) -> Period:
    return Period(timestamp(run.span.start), None if run.is_open else timestamp(run.span.end))


def members_of(run: Run) -> list[Member]:
    places: dict[tuple[str, str], list[Hold]] = {}
    for hold in run.holds:
        places.setdefault((hold.pod, hold.node), []).append(hold)
    return [
        Member(pod, node, sorted({h.uuid for h in holds} - {""}), any(h.pod_uid for h in holds))
        for (pod, node), holds in sorted(places.items())
    ]


def unseen_in(gaps: list[Gap], now: float) -> list[Unseen]:
    unseen = []
    for gap in dict.fromkeys(gaps):
        start = None if gap.span.start == -math.inf else timestamp(gap.span.start)
        end = None if gap.span.end >= now else timestamp(gap.span.end)
        unseen.append(Unseen(why=gap.why, node=gap.node, period=Period(start, end)))
    return unseen


def _finding(weighed: Weighed, catalogue: Catalogue) -> Finding:
    seen = weighed.sighting
    spec = catalogue[seen.reason]
    notes = (weighed.note, "it was silenced" if seen.is_silenced else "")
    return Finding(
        time=timestamp(seen.time),
        is_time_exact=seen.when.end - seen.when.start < 1,
        node=seen.node,
        reason=seen.reason,
        summary=seen.summary or spec.meaning,
        severity=seen.severity or spec.severity,
        vendor=seen.vendor,
        gpu=seen.gpu,
        uuid=seen.uuid,
        serial=seen.serial,
        pci=seen.slot,
        component=seen.component,
        incident=seen.incident,
        evidence=seen.evidence,
        pods=sorted({hold.pod for hold in weighed.holds}),
        note="; ".join(filter(None, notes)),
    )


def _findings(weighed: list[Weighed], catalogue: Catalogue) -> list[Finding]:
    """Of those that repeat on a card, only the first."""
    first: dict[tuple[str, ...], Finding] = {}
    for found in (_finding(one, catalogue) for one in weighed):
        first.setdefault((found.node, found.part or found.uuid, found.reason, found.note), found)
    return list(first.values())


def findings_in(judgement: Judgement, speeds: Speeds | None, catalogue: Catalogue) -> Findings:
    cause = _finding(judgement.cause, catalogue) if judgement.cause else None
    consequences = _findings(judgement.consequences, catalogue)
    if cause:
        message = _with_a_cause(judgement.blame, cause, consequences)
        if apart := [one for one in judgement.others if one.role is Role.APPLICATION]:
            last = _finding(apart[-1], catalogue)
            message += f" It does not explain the {last.reason} on {last.node} {_when(last)}."
    else:
        message = _without_a_cause(judgement)
        if speeds and (slow := speeds.worst):
            message += f" It is held back by {slow.what}."
    return Findings(
        verdict=judgement.blame,
        message=message,
        cause=cause,
        consequences=consequences,
        other_findings=_findings(judgement.others, catalogue),
    )


def _when(finding: Finding) -> str:
    return f"{'at' if finding.is_time_exact else 'by'} {to_the_second(finding.time)}"


def _with_a_cause(blame: Blame, cause: Finding, consequences: list[Finding]) -> str:
    opening = {
        Blame.HARDWARE: "It was the hardware",
        Blame.POSSIBLY_HARDWARE: "It may have been the hardware",
        Blame.CODE: "It was most likely the code",
    }[blame]
    text = f"{opening}: {cause.reason} on {cause.place}, {_when(cause)}. {cause.summary}."
    if cause.note:
        text += f" Note that {cause.note}."
    if blame is Blame.CODE:
        return f"{text} No fault of its devices or nodes explains it."
    if peers := [one for one in consequences if one.node != cause.node]:
        reasons = sorted({one.reason for one in peers})
        are = "is a consequence" if len(peers) == 1 else "are consequences"
        if blame is Blame.POSSIBLY_HARDWARE:
            are = "may have followed from it"
        text += f" The {listed(reasons)} on {listed(sorted({one.node for one in peers}))} {are}."
    return text


def _without_a_cause(judgement: Judgement) -> str:
    if judgement.blame is Blame.NO_ERROR:
        return "No error was reported that could have ended the job, on its devices or its nodes."
    roles = {one.role for one in judgement.others}
    text = "It cannot be told. No fault was seen to hit the job, but "
    if Role.STANDING in roles:
        text += "it was given hardware that had already failed."
    else:
        text += "not all could be seen, so the hardware is not cleared."
    if Role.APPLICATION in roles:
        text += " It had Xids that the code can cause, and that a failed peer can too."
    return text
