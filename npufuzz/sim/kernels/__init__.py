"""The kernels that differ from the CPU's, by op family. They work on host tensors.

Most run the CPU's kernel first, which checks the arguments and shapes the result, and then
overwrite its values with their own.
"""

from npufuzz.sim.calls import Kernel
from npufuzz.sim.kernels import (
    convolution,
    decompositions,
    duplicates,
    elementwise,
    embeddings,
    losses,
    matmul,
    reductions,
    ties,
    transfers,
    widened,
)

KERNELS: dict[str, Kernel] = {
    **convolution.KERNELS,
    **decompositions.KERNELS,
    **duplicates.KERNELS,
    **elementwise.KERNELS,
    **embeddings.KERNELS,
    **losses.KERNELS,
    **matmul.KERNELS,
    **reductions.KERNELS,
    **ties.KERNELS,
    **transfers.KERNELS,
    **widened.KERNELS,
}
