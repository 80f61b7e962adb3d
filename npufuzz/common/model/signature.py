"""The part of a case by which a target supports it or not."""

from typing import NamedTuple

from npufuzz.common.model.op_info import CHAIN
from npufuzz_strategies.model.case import Case, Symbol, leaves
from npufuzz_strategies.model.formats import is_private


class Signature(NamedTuple):
    """What a target either supports or does not, whatever the shapes and values."""

    op: str
    variant: str
    dtypes: frozenset[str]
    private: frozenset[tuple[str, str]]
    """Tensors in a private format, and that format, and those on the host."""

    @classmethod
    def of(cls, case: Case) -> "Signature":
        step, dtypes, private = case.step, [], []
        for name, tensor in case.tensors.items():
            dtypes.append(tensor.device_dtype or tensor.dtype)
            if tensor.host or (tensor.format and is_private(tensor.format)):
                private.append((name, tensor.format or "host"))
        for leaf in leaves((*step.args, *step.kwargs.values())):
            if isinstance(leaf, Symbol):
                dtypes.append(leaf.name)
        variant = CHAIN if case.is_chain else step.mode or step.variant
        return cls(step.op, variant, frozenset(dtypes), frozenset(private))
