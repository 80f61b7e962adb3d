"""Run edited cases within a budget."""

from collections.abc import Callable, Iterable

from npufuzz.verdict import Result
from npufuzz_strategies.case import Case
from npufuzz_strategies.validation import MalformedCase, validate

# Losing a worker costs as much as many runs.
_FATAL_COST = 40


class OverBudget(Exception):
    pass


class Trials:
    def __init__(
        self, run: Callable[[Case], Result], budget: float, out_of_time: Callable[[], bool]
    ) -> None:
        self._run, self._budget, self._out_of_time = run, budget, out_of_time
        self._results: dict[str, Result] = {}

    def run(self, case: Case) -> Result:
        key = repr(case)
        if key not in self._results:
            if self._budget <= 0 or self._out_of_time():
                raise OverBudget
            try:
                validate(case)
            except MalformedCase as error:
                return Result(case, "invalid", reason=str(error))
            result = self._results[key] = self._run(case)
            self._budget -= _FATAL_COST if result.failure and result.failure.fatal else 1
        return self._results[key]

    def first_valid(self, cases: Iterable[Case]) -> Result | None:
        """The result of the first case that the reference accepts."""
        results = (self.run(case) for case in cases)
        return next((result for result in results if result.outcome != "invalid"), None)
