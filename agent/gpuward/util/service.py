"""How each running part of the agent reports its own problems and metrics."""

import logging
from collections.abc import Iterable

from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem


class Service:
    """A running part of the agent. Its problems go into the status, and its series into metrics."""

    def problems(self) -> Iterable[Problem]:
        return ()

    def measurements(self) -> Iterable[Measurement]:
        return ()


class ProblemLog:
    """One part's active problems. Each is logged when it starts, and not again at every retry."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self.current: tuple[Problem, ...] = ()

    def report(self, *problems: Problem, level: int = logging.WARNING) -> None:
        """Replace all earlier problems with these."""
        for problem in problems:
            if problem not in self.current:
                self._log.log(level, "%s", problem.text)
        self.current = problems

    def resolve(self, good_news: str | None = None) -> None:
        """Forget all problems. `good_news` is logged only if there was one."""
        if self.current and good_news:
            self._log.info("%s", good_news)
        self.current = ()
