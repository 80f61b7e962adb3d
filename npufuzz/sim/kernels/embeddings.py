"""The gradient of embedding_bag, which the CPU scales by the wrong row's frequency."""

from typing import Any

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.kernels.precision import widen
from npufuzz.sim.kernels.widened import in_float32


def _bag_backward(call: Call) -> Any:
    if not call["scale_grad_by_freq"] or call.get("sparse"):
        return in_float32(call)
    weights = call["per_sample_weights"]
    wide = call.replace(
        grad=widen(call["grad"]),
        per_sample_weights=None if weights is None else widen(weights),
        scale_grad_by_freq=False,
    )
    counts = call["indices"].flatten().bincount(minlength=call["num_weights"]).clamp_min(1)
    return (in_float32(wide) / counts[:, None]).to(call["grad"].dtype)


KERNELS: dict[str, Kernel] = dict.fromkeys(
    ["_embedding_bag_backward", "_embedding_bag_dense_backward"], _bag_backward
)
