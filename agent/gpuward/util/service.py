"""What every running part of the agent tells about itself."""

import logging
from collections.abc import Iterable

from gpuward.model.metrics import Measurement
from gpuward.model.problems import Problem


class Service:
    """A part of the agent whose problems show in the status, and whose series in the metrics."""

    def problems(self) -> Iterable[Problem]:
        return ()

    def measurements(self) -> Iterable[Measurement]:
        return ()


class ProblemLog:
    """One part's present problems. Each is logged when it starts, and not again at every retry."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self.current: tuple[Problem, ...] = ()

    def report(self, *problems: Problem, level: int = logging.WARNING) -> None:
        """These take the place of all earlier ones."""
        for problem in problems:
            if problem not in self.current:
                self._log.log(level, "%s", problem.text)
        self.current = problems

    def resolve(self, good_news: str | None = None) -> None:
        """`good_news` is logged only if there was a problem."""
        if self.current and good_news:
            self._log.info("%s", good_news)
        self.current = ()
