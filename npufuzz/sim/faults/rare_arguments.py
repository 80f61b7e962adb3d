"""Faults in arguments that few callers pass, and in the gradients of factorisations."""

from typing import Any

from torch import Tensor

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import fault


@fault(
    "linalg_svd.default",
    summary="The gradient of a complex SVD lacks the term for the phases of the singular vectors",
    source="https://github.com/tensorflow/tensorflow/issues/13641",
)
def svd_grad_drops_phase(kernel: Kernel, call: Call) -> Any:
    left, values, right = kernel(call)
    if left.is_complex() and left.requires_grad:
        _drop_phase_gradient(left, -2)
        _drop_phase_gradient(right, -1)
    return left, values, right


def _drop_phase_gradient(vectors: Tensor, dim: int) -> None:
    """Take out of the vectors' gradient the part that only turns each one's phase."""
    unit = vectors.detach()

    def without_it(gradient: Tensor | None) -> Tensor | None:
        if gradient is None:
            return None
        along = (unit.conj() * gradient).sum(dim, keepdim=True)
        return gradient - unit * (along - along.conj()) / 2

    vectors.register_hook(without_it)
