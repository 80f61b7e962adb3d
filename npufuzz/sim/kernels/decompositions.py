"""Singular vectors and eigenvectors, every other one with the opposite sign to the CPU's."""

from typing import Any

from npufuzz.sim.calls import Call, Kernel, cpu_kernel


def _svd(call: Call) -> Any:
    left, values, right = cpu_kernel(call)
    if call["compute_uv"]:
        left[..., ::2].neg_()
        right[..., ::2, :].neg_()
    return left, values, right


def _eigh(call: Call) -> Any:
    values, vectors = cpu_kernel(call)
    if call["compute_v"]:
        vectors[..., ::2].neg_()
    return values, vectors


KERNELS: dict[str, Kernel] = {"_linalg_svd": _svd, "_linalg_eigh": _eigh}
