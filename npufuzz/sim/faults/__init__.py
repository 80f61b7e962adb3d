"""The faults that can be planted, by topic: each wraps the kernels of some ops.

A wrapper gets the kernel beneath it, which may be another fault, and the call. The call holds
host views of the tensors, except in ops that torch decomposes, such as linear and matmul.
"""

from npufuzz.sim.faults import (  # noqa: F401  (importing a topic adds its faults)
    crashes,
    index_width,
    indexing,
    layouts,
    lifecycle,
    losses,
    memory_use,
    model_sizes,
    modes,
    optimisers,
    ordering,
    races,
    rare_arguments,
    sizes,
    stale_operands,
    training,
    transfers,
    values,
    writes,
)
from npufuzz.sim.faults.catalogue import FAULTS

__all__ = ["FAULTS"]
