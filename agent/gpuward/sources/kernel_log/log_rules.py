"""Matches the kernel's messages against the patterns of the site's rules."""

from collections.abc import Callable, Iterable, Sequence

from gpuward.model.faults import NODE
from gpuward.model.rules import Rule
from gpuward.model.signals import Kind, Signal
from gpuward.sources.kernel_log.parser import LONGEST_MESSAGE, Place


class LogRules:
    """The log rules in force. It is false while there are none, and has then imported nothing."""

    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self._pairs: list[tuple[str, str]] = []  # Each pattern, after its rule's reason.
        self._reasons_for: Callable[[str], Sequence[str]] = lambda _: ()
        self.use(rules)

    def __bool__(self) -> bool:
        return bool(self._pairs)

    def use(self, rules: Iterable[Rule]) -> None:
        """Another thread may be matching meanwhile. It sees either the old rules or the new."""
        pairs = [(rule.reason, pattern) for rule in rules for pattern in rule.log]
        if pairs != self._pairs:
            self._reasons_for = _matcher(pairs) if pairs else lambda _: ()
            self._pairs = pairs

    def in_message(self, message: str, historic: bool = False, place: Place = None) -> list[Signal]:
        """A signal for each rule that matches a message of the kernel's, without its prefix."""
        text = message[:LONGEST_MESSAGE].rstrip()
        return [
            Signal(Kind.RULE, None, NODE, text, historic, reason, place=place)
            for reason in self._reasons_for(text)
        ]


def _matcher(pairs: list[tuple[str, str]]) -> Callable[[str], Sequence[str]]:
    from gpuward.sources.kernel_log.chosen_text import masked
    from gpuward.util.linear_regex import PatternSet

    patterns = PatternSet([pattern for _, pattern in pairs])

    def reasons_for(text: str) -> Sequence[str]:
        found = patterns.matching(text)
        if not found:
            return ()
        # It must match just as well had the user chosen other names.
        confirmed = set(found).intersection(patterns.matching(masked(text)))
        return list(dict.fromkeys(pairs[position][0] for position in sorted(confirmed)))

    return reasons_for
