"""The kernels that differ from the CPU's, by op family. They work on host tensors.

Most run the CPU's kernel first, which checks the arguments and shapes the result, and then
overwrite its values with their own.
"""

from npufuzz.sim.calls import Kernel
from npufuzz.sim.kernels import (
    convolution,
    embeddings,
    losses,
    matmul,
    reductions,
    transfers,
    widened,
)

KERNELS: dict[str, Kernel] = {
    **convolution.KERNELS,
    **embeddings.KERNELS,
    **losses.KERNELS,
    **matmul.KERNELS,
    **reductions.KERNELS,
    **transfers.KERNELS,
    **widened.KERNELS,
}
