"""How small an error a case that passed would have shown."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice

from npufuzz.common.model.coverage import is_tight
from npufuzz.common.model.profile import Profile
from npufuzz.common.model.tolerances import Tolerance
from npufuzz.worker.oracle.derived import bounds_of
from npufuzz.worker.oracle.judge import tolerances_of
from npufuzz.worker.oracle.reference import Reference, widen
from npufuzz_strategies.torch_tensors import DTYPE_NAMES

# Most cases pass without a bound, and working one out costs as much as several cases.
_TRIES, _MOST_ELEMENTS, _GROWTHS = 3, 1024, 5


class Resolution:
    """It measures small cases of each op and dtype, until one has a tight bound."""

    def __init__(self, profile: Profile, tolerances: Sequence[Tolerance]) -> None:
        self._profile, self._tolerances = profile, tolerances
        self._tries: Counter[tuple[str, str, bool]] = Counter()

    def of(
        self, reference: Reference, resolved: Collection[tuple[str, bool]] = ()
    ) -> Iterator[tuple[tuple[str, bool], float]]:
        """For its first result and its first gradient, as `OpCoverage.caught` has them."""
        case = reference.case
        plain = len(case.steps) == 1 and not (case.step.mode or reference.by_property)
        if not plain or case.elements > _MOST_ELEMENTS:
            return
        for place, output in enumerate(reference.outputs):
            dtype, gradient = DTYPE_NAMES[output.tensor.dtype], output.gradient_of is not None
            key, floats = (case.op, dtype, gradient), output.tensor.is_floating_point()
            if output.place or not floats or key[1:] in resolved or self._tries[key] >= _TRIES:
                continue
            if (
                0 < output.tensor.numel() <= _MOST_ELEMENTS
                and widen(output.tensor).isfinite().all()
            ):
                self._tries[key] += 1
                # The CPU may have no float64 kernel.
                with suppress(Exception):
                    if (error := self._error(reference, place, dtype)) is not None:
                        if is_tight(dtype, error):
                            self._tries[key] = _TRIES
                        yield (dtype, gradient), float(f"{error:.2g}")

    def _error(self, reference: Reference, place: int, dtype: str) -> float | None:
        """The bound of the median element, as a share of its value."""
        bounds = bounds_of(reference, place, self._profile)
        if reference.has_undefined(0) or (bounds.exact and not bounds.policy.exact):
            return None
        *_, bound = islice(bounds.growing(lambda: 0.0), _GROWTHS)
        size = bounds.ref.abs()
        for each in tolerances_of(reference.case.op, dtype, self._tolerances):
            bound = bound.maximum(each.atol + each.rtol * size)
        shares = (bound / size)[size > 0]
        return error if shares.numel() and (error := float(shares.median())) < 1 else None
