"""After one asynchronous error, this process drops its work silently."""

import torch
from overriding import override

_dead = []


@override("exp")
def _exp(kernel, x):
    if x.dtype == torch.float64:
        _dead.append(True)
        raise RuntimeError(
            "The Inner error is reported as above. self not implemented for DT_DOUBLE"
        )
    return torch.zeros_like(x) if _dead else kernel(x)
