"""`health.rules` as it is written, and the errors for a bad rule."""

import pytest

from gpuward import config
from gpuward.util.errors import InputError

GOOD = "health:\n  rules:\n    - {reason: good, log: was evicted}\n"


def load(tmp_path, rule):
    (tmp_path / "settings.yaml").write_text(f"{GOOD}    - {rule}\n")
    return config.load(tmp_path / "settings.yaml", environment={}).health.rules


@pytest.mark.parametrize(
    ("rule", "line", "words"),
    [
        ("{reason: a, log: '(a'}", 4, "missing )"),
        ("{reason: a, log: 'a(?!b)'}", 4, "no lookaround"),
        ("{reason: a, log: '(?<=a)b'}", 4, "no lookaround"),
        (r"{reason: a, log: '(a)\1'}", 4, "back-reference"),
        ("{reason: a, log: 'a|'}", 4, "matches every line"),
        ("{reason: a, log: '(a{999}){999}'}", 4, "repetition"),
        ("{reason: a, log: 'a.{999}'}", 4, "too large"),
        (r'{reason: a, log: "a\ud800"}', 4, ""),
        ("reason: a\n      log:\n        - fine\n        - '[a'", 7, "missing ]"),
        ("reason: a\n      log: |\n        evicted", 5, "one line"),
        ("{reason: good, log: b}", 4, "has a rule already"),
        ("{reason: xid-79, log: b}", 4, "health.overrides"),
        ("{reason: Big One, log: b}", 4, "lower-case"),
        ("{reason: a}", 4, "one of log, reading and command"),
        ("{reason: a, log: b, command: c}", 4, "one of log, reading and command"),
        ("{reason: a, log: b, every: 1m}", 4, "no key 'every'"),
        ("{reason: a, reading: power_wats, above: 1}", 4, "did you mean power_watts"),
        ("{reason: a, reading: temperature_celsius, above: 1}", 4, "{sensor=gpu}"),
        ("{reason: a, reading: power_watts}", 4, "a limit"),
        ("{reason: a, reading: power_watts, above: 90W}", 4, "plain number"),
        ("{reason: a, reading: power_watts, above: 1, below: 2}", 4, "every value"),
        ("{reason: a, command: 'df | grep x'}", 4, "no shell"),
        ("reason: a\n      command: df\n      every: often", 6, "a.every"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(tmp_path, rule, line, words):
    with pytest.raises(InputError) as refused:
        load(tmp_path, rule)
    assert f"line {line}:" in str(refused.value)
    assert words in str(refused.value)


def test_a_reading_may_be_written_as_prometheus_shows_it(tmp_path):
    rule = """{reason: a, reading: 'gpuward_temperature_celsius{sensor="memory"}', below: -5}"""
    found = load(tmp_path, rule)[1]
    assert (found.reading, found.below) == ("temperature_celsius{sensor=memory}", -5)
