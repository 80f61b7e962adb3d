"""Make a case of a captured call, with values drawn from its ranges."""

import math
from dataclasses import replace

from npufuzz.common.model.captured_calls import HOST, Call, Opaque, Operand, Value
from npufuzz.worker.builders.captures.matching import Match, NotCovered, match
from npufuzz_strategies.generate.schemas import schema_of
from npufuzz_strategies.model.case import Argument, Case, Number, Recipe, Ref, Step, Tensor, View
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.formats import legal_formats
from npufuzz_strategies.model.layouts import dense_strides
from npufuzz_strategies.spec.ignore_index import DEFAULT_IGNORE_INDEX

# Positive, as variances and divisors must be.
_UNKNOWN_RANGE = (1, 3)


def case_of(call: Call) -> Case:
    """The case may be too large to run, and the CPU may reject it."""
    return case_and_operands(call, match(call))[0]


def case_and_operands(call: Call, matched: Match) -> tuple[Case, dict[str, Operand]]:
    """Also the operand that each of its tensors stands for."""
    builder = _Builder(matched)
    return builder.case(call.upstream), builder.operands


class _Builder:
    def __init__(self, matched: Match) -> None:
        self._match, self._schema = matched, schema_of(matched.spec.name)
        self._tensors: dict[str, Tensor] = {}
        self._wanting_gradients: list[str] = []
        self.operands: dict[str, Operand] = {}

    def case(self, upstream: tuple[Operand | None, ...]) -> Case:
        matched, spec = self._match, self._match.spec
        args = tuple(self._argument(name, value) for name, value in matched.args.items())
        kwargs = {key: self._argument(key, value) for key, value in matched.kwargs.items()}
        step = Step(spec.name, args, kwargs)
        if any(upstream):
            step = self._backward(step, upstream)
        elif matched.inplace and spec.inplace:
            step = replace(step, variant="inplace")
        elif isinstance(matched.out, Operand) and spec.out:
            self._tensors["out"] = replace(self._tensor("out", matched.out), values=(0,))
            step = replace(step, variant="out", out=("out",))
        return Case(self._tensors, (step,))

    def _backward(self, step: Step, upstream: tuple[Operand | None, ...]) -> Step:
        leaves_device = step.kwargs.get("device") == HOST
        if leaves_device or not (self._match.spec.backward and self._wanting_gradients):
            raise NotCovered("the catalogue does not test its gradient")
        for name in self._wanting_gradients:
            self._tensors[name] = replace(self._tensors[name], requires_grad=True)
        names: list[str | None] = []
        for place, gradient in enumerate(upstream):
            name = f"grad{place or ''}"
            name = f"upstream_{name}" if name in self._tensors else name
            names.append(None if gradient is None else name)
            if gradient is not None:
                self._tensors[name] = self._tensor(name, gradient)
        return replace(step, variant="backward", upstream=tuple(names))

    def _argument(self, name: str, value: Value) -> Argument:
        if isinstance(value, tuple):
            return tuple(self._argument(f"{name}{n}", item) for n, item in enumerate(value))
        if isinstance(value, Operand):
            self._tensors[name] = self._tensor(name, value)
            if value.requires_grad and self._schema.is_differentiable(name):
                self._wanting_gradients.append(name)
            return Ref(name)
        # The only opaque argument left is a generator, and the op seeds its own.
        return None if isinstance(value, Opaque) else value

    def _tensor(self, name: str, operand: Operand) -> Tensor:
        if operand.dtype not in DTYPES:
            raise NotCovered(f"no case can hold {operand.dtype}")
        self.operands[name], view = operand, None
        if operand.strides or operand.offset:
            view = View(operand.strides or dense_strides(operand.shape), operand.offset)
        storage = operand.format if operand.format in legal_formats(operand.shape) else None
        tensor = Tensor(operand.shape, operand.dtype, view=view, format=storage, host=operand.host)
        return replace(tensor, values=self._values(name, operand, tensor))

    def _values(self, name: str, operand: Operand, tensor: Tensor) -> tuple[Number, ...] | Recipe:
        contents, info, seed = operand.contents, DTYPES[tensor.dtype], len(self._tensors) + 1
        count, planted = math.prod(tensor.stored_shape), list[Number](contents.special)
        if contents.values is not None:
            return contents.values
        if contents.range is not None:
            low, high = (min(max(end, info.min), info.max) for end in contents.range)
        elif self._schema.is_index(name):
            low = high = 0
        else:
            low, high = (0, 1) if info.kind == "bool" else _UNKNOWN_RANGE
        if not info.inexact:
            low, high, planted = int(low), int(high), []
            ignored = self._match.kwargs.get("ignore_index", DEFAULT_IGNORE_INDEX)
            if "ignore_index" in self._schema.keywords and name == "target":
                planted = [end for end in {low, high} if end == ignored]
                low, high = self._classes(low, high)
        # Spread out, and never first: a causal mask's first row has no other element.
        places = {(count * (n + 1) // (len(planted) + 1)): each for n, each in enumerate(planted)}
        return Recipe(
            "uniform" if info.inexact else "integers", low, high, seed, (*places.items(),)
        )

    def _classes(self, low: int, high: int) -> tuple[int, int]:
        """The part of a range of targets that lies among the classes."""
        scores = self._tensors["input"].shape if "input" in self._tensors else ()
        last = max((scores[1:] or scores or (1,))[0] - 1, 0)
        return min(max(low, 0), last), min(max(high, 0), last)
