"""Tells from their names alone which pods were a job's, since Prometheus keeps no owners.

Each controller adds an ending of its own form to the job's name. Only those forms count, so that
`train` does not take in `train-v2-0`.
"""

import re
from collections.abc import Iterable
from itertools import islice

# The characters that Kubernetes makes names from. Having no vowels, they spell no word.
_LETTER = "[bcdfghjklmnpqrstvwxz2456789]"
_RANDOM = f"{_LETTER}{{5}}"
LONGEST_STEM = 58  # A generated name is cut to this, before its random ending.
_ROLE = "(?:master|worker|launcher|chief|ps|evaluator|scheduler|server|mpimaster|mpiworker)"
# A name that the user gives to a part of the job. One like `v2` is more likely another job's.
_PART = r"(?!v?\d+-)[a-z0-9]+"

# Forms whose pods work together, so that one pod's name leads to its job.
_OF_A_TEAM = (
    rf"{_ROLE}-\d+",  # Kubeflow's jobs, and Volcano's usual tasks.
    rf"(?:launcher|head)(?:-{_RANDOM})?",  # MPIJob, RayCluster.
    rf"{_PART}-\d+-\d+-{_RANDOM}",  # JobSet.
    rf"{_PART}(?:-group)?-worker-{_RANDOM}",  # RayCluster.
    rf"worker-{_PART}(?:-group)?-{_RANDOM}",  # RayCluster, from KubeRay 1.1 and earlier.
)
_OF_A_DEPLOYMENT = rf"{_LETTER}{{8,10}}-{_RANDOM}"
_PLAIN = (_RANDOM, r"\d+", _OF_A_DEPLOYMENT)  # Job, StatefulSet, Deployment.
# An indexed Job and a LeaderWorkerSet. `train-2-0` may as well be the StatefulSet `train-2`'s, so
# these count only beside a pod of index 0.
_INDEXED = (rf"(\d+)-{_RANDOM}", r"(\d+)-\d+")


def prefix_of(job: str) -> str:
    """What the names of all its pods begin with."""
    return job[:LONGEST_STEM]


def pods_of(job: str, pods: Iterable[str]) -> set[str]:
    pods = set(pods)
    endings = {pod: pod.removeprefix(f"{job}-") for pod in pods if pod.startswith(f"{job}-")}
    form = re.compile("|".join((*_OF_A_TEAM, *_PLAIN)))
    found = {pod for pod, ending in endings.items() if form.fullmatch(ending)}
    for indexed in _INDEXED:
        matches = {pod: re.fullmatch(indexed, ending) for pod, ending in endings.items()}
        indices = {pod: match[1] for pod, match in matches.items() if match}
        if "0" in indices.values():
            found |= indices.keys()
    if len(job) >= LONGEST_STEM:
        cut = re.compile(re.escape(prefix_of(job)) + _RANDOM)
        found |= set(filter(cut.fullmatch, pods))
    return found | ({job} & pods)


def siblings_of(known: Iterable[str], pods: Iterable[str], job: str) -> set[str]:
    """The pods that are named as the job's `known` pods are, but for numbers and random endings.

    It finds those of a task whose name `pods_of` cannot know.
    """

    def shape(pod: str) -> str:
        ending = re.sub(rf"-{_RANDOM}$", "-*", pod.removeprefix(job))
        return re.sub(r"-\d+(?=-|$)", "-#", ending)

    shapes = {shape(pod) for pod in known if pod.startswith(f"{job}-")}
    return {pod for pod in pods if pod.startswith(f"{job}-") and shape(pod) in shapes}


def team_of(pod: str) -> str | None:
    """The job of a pod whose name shows that it works together with others."""
    for form in (*_OF_A_TEAM, _INDEXED[0]):
        if match := re.fullmatch(f"(.+?)-(?:{form})", pod):
            return match[1]
    return None


def likely_job(pod: str) -> str:
    """A guess at the job of any pod, for a hint to the user."""
    plain = re.fullmatch(f"(.+?)-(?:{'|'.join(_PLAIN)})", pod)
    return team_of(pod) or (plain[1] if plain else pod)


def are_replicas(job: str, pods: Iterable[str]) -> bool:
    """Whether they are a Deployment's, of which none depends on another."""
    return all(re.fullmatch(f"{re.escape(job)}-{_OF_A_DEPLOYMENT}", pod) for pod in pods)


def are_named_by_a_job(job: str, pods: Iterable[str]) -> bool:
    """Whether they are named by a Job's controller, which gives all its pods one form."""
    return all(re.fullmatch(rf"{re.escape(job)}-(\d+-)?{_RANDOM}", pod) for pod in pods)


def missing_among(pods: Iterable[str]) -> list[str]:
    """The first pod that each row of numbered pods skips, as `a-1` between `a-0` and `a-2`."""
    rows: dict[str, set[int]] = {}
    for pod in pods:
        if match := re.fullmatch(r"(.+)-(\d{1,5})", pod):
            rows.setdefault(match[1], set()).add(int(match[2]))
    missing = []
    for stem, numbers in sorted(rows.items()):
        first = 0 if stem.endswith("-worker") else min(numbers)
        skipped = (number for number in range(first, max(numbers)) if number not in numbers)
        missing += [f"{stem}-{number}" for number in islice(skipped, 1)]
    return missing
