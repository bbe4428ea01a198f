"""Silences and maintenance in words, for every command that shows them."""

import time

from gpuward.model.interventions import Intervention, Silence


def _local(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))


def _who_and_why(intervention: Intervention) -> str:
    by = f", by {intervention.by}" if intervention.by else ""
    return f"{by}: {intervention.why}" if intervention.why else by


def describe_silence(silence: Silence) -> str:
    return f"{silence.what}, until {_local(silence.until)}{_who_and_why(silence)}"


def describe_since(intervention: Intervention) -> str:
    return f"since {_local(intervention.since)}{_who_and_why(intervention)}"
