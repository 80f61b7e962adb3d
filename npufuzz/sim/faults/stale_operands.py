"""A program cache that remembers where an earlier call's operands were."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from torch import Tensor, UntypedStorage

from npufuzz.sim.calls import Call, Kernel
from npufuzz.sim.faults.catalogue import fault

_MAX_HELD_BYTES = 128 << 20
_TENSOR_OVERHEAD_BYTES = 1024


class _Operand(NamedTuple):
    block: UntypedStorage
    view: Tensor


class _Programs:
    """The operands of the latest call of each signature, up to a limit on the bytes kept alive."""

    def __init__(self) -> None:
        self._operands: dict[Hashable, dict[str, _Operand]] = {}
        self._held = 0

    def latest(self, signature: Hashable) -> dict[str, _Operand]:
        return self._operands.get(signature, {})

    def record(self, signature: Hashable, operands: dict[str, _Operand]) -> None:
        if signature in self._operands:
            self._forget(signature)
        self._operands[signature] = operands
        self._held += self._cost(operands)
        while self._held > _MAX_HELD_BYTES and len(self._operands) > 1:
            self._forget(next(iter(self._operands)))

    def _forget(self, signature: Hashable) -> None:
        self._held -= self._cost(self._operands.pop(signature))

    @staticmethod
    def _cost(operands: dict[str, _Operand]) -> int:
        return sum(_TENSOR_OVERHEAD_BYTES + each.view.nbytes for each in operands.values())


_programs = _Programs()


@fault(
    *("addcmul", "addcmul_", "where.self", "where.self_out"),
    summary="addcmul and where read the previous call's operands if shapes and dtypes repeat",
    source="https://github.com/tenstorrent/tt-metal/issues/49749",
)
def repeat_call_reads_old_operands(kernel: Kernel, call: Call) -> Any:
    operator, origin = call.operator, call.origin or call
    names = [name for name in operator.positions if isinstance(call[name], Tensor)]
    signature = (operator.packet_name, *((call[name].shape, call[name].dtype) for name in names))
    # Host scalars travel by value, and results are written where they belong.
    operands = {
        name: _Operand(call.memory(name).host, call[name])
        for name in names
        if not origin[name].is_cpu and name not in operator.written
    }
    stale = {
        name: old.view.clone()
        for name, old in _programs.latest(signature).items()
        if name in operands and old.block is not operands[name].block
    }
    result = kernel(call.replace(**stale))
    _programs.record(signature, operands)
    return result
