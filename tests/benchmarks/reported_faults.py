"""The faults that the benchmarks score: replayed bug reports, and those of lifecycles."""

from npufuzz.sim import FAULTS
from npufuzz.sim.calls import family_of

REPORTED = [fault for fault in FAULTS.values() if fault.source and fault.group != "lifecycle"]
OF_LIFECYCLES = [fault for fault in FAULTS.values() if fault.group == "lifecycle"]


def kernels_of(fault):
    return {family_of(op) for op in fault.ops}
