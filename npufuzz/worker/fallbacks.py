"""Remember which kernels ran on the host, since a back end warns only once for each."""

from contextlib import suppress

from npufuzz.kernel_hooks import AfterEachKernel, kernel_name
from npufuzz.oracle.reference import Reference
from npufuzz_strategies.case import Case


def kernels_of(case: Case) -> frozenset[str]:
    """The kernels that the case calls on the CPU. A device mostly calls the same."""
    reference, names = Reference(case), set()
    # An invalid case ends in an error.
    with AfterEachKernel(lambda name, *_: names.add(name)), suppress(Exception):
        reference.run()
    return frozenset(names)


class Fallbacks:
    def __init__(self, warned_at_start: str | None = None) -> None:
        self._kernels = {kernel_name(warned_at_start)} if warned_at_start else set()
        self._calls: dict[tuple[str, str], str] = {}

    def check(self, case: Case, warned: str | None) -> str | None:
        """The kernel that fell back in this case, given the one that was warned of during it."""
        call = (case.op, case.step.variant)
        if warned is not None:
            if (name := kernel_name(warned)) in kernels_of(case):
                self._kernels.add(name)
            else:
                self._calls[call] = name
            return name
        if self._kernels and (known := self._kernels & kernels_of(case)):
            return min(known)
        return self._calls.get(call)
