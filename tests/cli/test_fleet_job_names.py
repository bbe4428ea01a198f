"""How `fleet job` reads the names of pods, and the time of `--at`."""

from gpuward.cli.fleet.job import pod_names
from gpuward.cli.fleet.job.command import read_time

ENDINGS = (
    *("-x7k2p", "-0-x7k2p", "-0", "-0-1", "-master-0", "-worker-12"),
    *("-launcher", "-launcher-x7k2p"),
    *("-head-x7k2p", "-gpu-worker-x7k2p", "-small-group-worker-x7k2p", "-workers-0-3-x7k2p"),
    *("-7d9f8c6b5-x7k2p", ""),
)


def test_a_job_takes_in_no_pods_of_a_job_with_a_longer_name():
    ours = {f"train{ending}" for ending in ENDINGS}
    others = {f"train{more}{ending}" for more in ("-v2", "-large", "er") for ending in ENDINGS}
    assert pod_names.pods_of("train", ours | others) == ours
    assert pod_names.pods_of("train", ["train-2-0", "train-2-x7k2p"]) == set()
    assert pod_names.pods_of("a" * 60, ["a" * 58 + "x7k2p"])
    assert pod_names.siblings_of(["a-big-0"], ["a-big-1", "a-v2-1"], "a") == {"a-big-1"}


def test_a_time_may_have_a_zone_or_count_back_from_now():
    assert read_time("2026-03-01 02:30 UTC", 2e9) == read_time("2026-03-01T03:30+01:00", 2e9)
    assert read_time("90m ago", 2e9) == 2e9 - 5400
