"""A second implementation of most ops, for testing the oracle: torch's own decompositions."""

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from npufuzz.worker.execution.steps import execute
from npufuzz.worker.execution.target import Observation
from npufuzz_strategies.torch_tensors import CPU, views_of

_DEEPEST = 3
# The decomposition is wrong for labels that are padded with -1.
_WRONG = (torch.ops.aten.multilabel_margin_loss_forward.default,)
# The first updates its statistics without saying so, and the second promises its strides.
_NOT_PURE = (torch.ops.aten.native_batch_norm.default, torch.ops.aten.empty_strided.default)


class Decomposing(TorchDispatchMode):
    """Runs a functional op as simpler ones, which compute half precision in float32."""

    def __init__(self):
        super().__init__()
        self.runtime = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        simple = (
            func.is_view or func._schema.is_mutable or func in _NOT_PURE or func.namespace != "aten"
        )
        if simple or func in self.runtime or len(self.runtime) >= _DEEPEST:
            return func(*args, **kwargs)
        if func not in decomposition_table or func in _WRONG:
            return func(*args, **kwargs)
        expected = func(*args, **kwargs)
        self.runtime.append(func)
        try:
            with self:
                result = decomposition_table[func](*args, **kwargs)
            if isinstance(expected, tuple | list):
                return type(expected)(map(_like, expected, result))
            return _like(expected, result)
        except Exception:
            return expected
        finally:
            self.runtime.pop()


def _like(expected, result):
    """Decompositions differ from kernels in strides and in the dtypes of what they save."""
    if not isinstance(expected, torch.Tensor) or expected.shape != result.shape:
        return expected
    return torch.empty_like(expected).copy_(result)


def decomposed(reference):
    buffers = {name: buffer.clone() for name, buffer in reference.buffers.items()}
    tensors = views_of(reference.case, buffers)
    with Decomposing():
        return Observation(execute(reference.case, tensors, CPU, side="cpu"), {}, {})
