"""The kernel calls that a case is made of, each as a case of the op that has that kernel's name.

A wrong `mul` makes a hundred gradients wrong. If one call fails alone, the bug is that kernel's.
"""

import contextlib
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from npufuzz.common.edits.tensors import ordinary
from npufuzz.worker.execution.kernel_hooks import kernel_name
from npufuzz.worker.execution.steps import same
from npufuzz_strategies.generate.schemas import schema_of
from npufuzz_strategies.model.case import (
    Argument,
    Case,
    Recipe,
    Ref,
    Step,
    Symbol,
    Tensor,
    Variant,
    View,
    leaves,
)
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.layouts import Layout, dense_strides
from npufuzz_strategies.model.validation import validate
from npufuzz_strategies.model.values import values_of
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.torch_tensors import TORCH_OBJECTS

_MOST_CALLS, _MOST_LITERALS = 48, 4096
_SYMBOL_NAMES = {value: name for name, value in TORCH_OBJECTS.items()}


def kernel_calls_of(
    case: Case, ops: Collection[str], trace: Callable[[Callable[[str, dict[str, Any]], None]], None]
) -> list[Case]:
    """The calls of the given ops, the last one first: that is the innermost."""
    calls: list[Case] = []

    def note(qualified: str, arguments: dict[str, Any]) -> None:
        op = kernel_name(qualified)
        if op == "_to_copy" and _is_unawaited_upload(arguments):
            # Its caller may let go of the source, as `Module.to` does.
            op, arguments = "upload", {"input": arguments["self"], "source": "freed"}
        if op in ops and op != case.op and len(calls) < _MOST_CALLS:
            inplace = qualified.partition(".")[0].endswith("_")
            # What a case cannot say, such as a generator or a meta tensor, makes no case.
            with contextlib.suppress(KeyError, ValueError, NotImplementedError):
                calls.append(_KernelCall(case).case(op, arguments, inplace=inplace))

    trace(note)
    return calls[::-1]


def _is_unawaited_upload(arguments: dict[str, Any]) -> bool:
    source, device = arguments["self"], arguments.get("device")
    to_device = source.is_cpu and device is not None and device.type != "cpu"
    return bool(to_device and arguments.get("non_blocking"))


class _KernelCall:
    def __init__(self, whole: Case) -> None:
        self._whole = whole
        self._tensors: dict[str, Tensor] = {}

    def case(self, op: str, arguments: dict[str, Any], *, inplace: bool) -> Case:
        spec, drawn = catalogue()[op], schema_of(op)
        variant: Variant = "inplace" if inplace and spec.inplace else "functional"
        out = arguments.pop("out", None)
        args: list[Argument] = []
        kwargs: dict[str, Argument] = {}
        for key, value in arguments.items():
            if not kwargs and key not in drawn.keywords and len(args) < len(spec.params):
                args.append(self._argument(spec.params[len(args)], value))
            elif value is not None or drawn.takes(key, None):
                kwargs[key] = self._argument(key, value)
        if op == "copy":
            # Its destination is mostly new memory, whose poison values would pass for a NaN input.
            self._tensors["input"] = replace(self._tensors["input"], values=(0,))
        step = Step(op, tuple(args), kwargs, variant, repeats=self._whole.step.repeats)
        if isinstance(out, torch.Tensor) and spec.out:
            self._tensors["out"] = replace(self._tensor(out), values=(0,))
            step = replace(step, variant="out", out=("out",))
        validate(case := Case(self._tensors, (step,)))
        return case

    def _argument(self, name: str, value: Any) -> Argument:
        if isinstance(value, torch.Tensor):
            self._tensors[name] = self._tensor(value)
            return Ref(name)
        if isinstance(value, list | tuple):
            return tuple(self._items(name, value))
        if isinstance(value, torch.device):
            return Symbol("device")
        if value is None or isinstance(value, bool | int | float | complex | str):
            return value
        return Symbol(_SYMBOL_NAMES[value])

    def _items(self, name: str, values: Collection[Any]) -> Iterator[Argument]:
        return (self._argument(f"{name}{place}", value) for place, value in enumerate(values))

    def _tensor(self, value: torch.Tensor) -> Tensor:
        tensor, stored = tensor_like(value)
        for given in self._whole.inputs.values():
            # An input that was only passed on, or reshaped, keeps its recipe, format and place.
            if given.dtype == tensor.dtype and _has_values(given, stored):
                host = given.host and value.is_cpu
                strides = given.view.strides if given.view else dense_strides(given.shape)
                if (given.shape, strides) == (tensor.shape, value.stride()):
                    return replace(given, requires_grad=False, host=host)
                return replace(tensor, values=given.values, host=host)
        if stored.numel() <= _MOST_LITERALS:
            return replace(tensor, values=tuple(stored.flatten().tolist()) or (0,))
        if not DTYPES[tensor.dtype].inexact:
            raise ValueError("too large to spell out, and other indices may be out of range")
        # What only a large tensor sets off seldom depends on its values.
        return ordinary(tensor)


def results_of(returned: Any, written: Sequence[torch.Tensor]) -> list[Any]:
    """An in-place kernel may return nothing, or only the first of the tensors that it writes."""
    in_place = returned is None or any(returned is each for each in written)
    return [each for each in leaves(written if in_place else returned) if each is not None]


def geometry_of(value: torch.Tensor) -> Tensor:
    """Its shape, dtype and layout."""
    shape = tuple(value.shape)
    view = View(value.stride(), int(value.storage_offset()))
    tensor = Tensor(shape, _SYMBOL_NAMES[value.dtype], view=view)
    return replace(tensor, view=Layout.of(tensor).view(shape))


def tensor_like(value: torch.Tensor) -> tuple[Tensor, torch.Tensor]:
    """Its geometry, and apart from that its distinct elements, on the host."""
    tensor = geometry_of(value)
    return tensor, distinct_elements(value).cpu().resolve_conj().resolve_neg()


def distinct_elements(value: torch.Tensor) -> torch.Tensor:
    """A view with every expanded axis at 1."""
    value = value.detach()
    if 0 not in (strides := value.stride()):
        return value
    return value[tuple(slice(None if stride else 1) for stride in strides)]


def _has_values(given: Tensor, stored: torch.Tensor) -> bool:
    windowed = isinstance(given.values, Recipe) and given.values.window is not None
    if math.prod(given.stored_shape) != stored.numel() or given.shares is not None:
        return False
    if windowed and given.stored_shape != stored.shape:
        return False
    own = torch.from_numpy(values_of(given).reshape(-1))
    return bool(same(own, stored.flatten().to(own.dtype)).all())
