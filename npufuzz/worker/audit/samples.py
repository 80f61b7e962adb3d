"""A sample as a case of the catalogue, with its real inputs and the device's results."""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from npufuzz.common.edits.tensors import resized, with_array
from npufuzz.common.model.audit import Sample, Saved
from npufuzz.common.model.captured_calls import Call, Contents, Opaque, Operand
from npufuzz.worker.builders.captures.cases import case_and_operands, case_of
from npufuzz.worker.builders.captures.contents import contents_of, slices_of
from npufuzz.worker.builders.captures.matching import BAND, NOISE, NotCovered, function_of, match
from npufuzz.worker.builders.captures.privacy import blurred, without_data_integers
from npufuzz.worker.builders.kernel_calls import results_of
from npufuzz.worker.execution.kernel_hooks import kernel_named
from npufuzz.worker.oracle.arrays import flat
from npufuzz.worker.oracle.pieces import Piece
from npufuzz_strategies.model.case import Case, Symbol, View, leaves, stored_shape
from npufuzz_strategies.torch_tensors import CPU, TORCH_OBJECTS, flatten

_MOST_RESIDENT = 1 << 26
# These kernels also give what their backward kernels need, each in its own way.
_ONLY_THE_FIRST = (
    *("nll_loss_forward", "nll_loss2d_forward", "log_sigmoid_forward", "_embedding_bag"),
    *("_scaled_dot_product", "npu_fusion_attention", "multilabel_margin_loss_forward", "rrelu"),
)

_Select = Callable[[Sequence[torch.Tensor], Sequence[torch.Tensor]], list[torch.Tensor]]
"""From a kernel's results and its operands afterwards, what the catalogue's op returns."""


def _as_they_are(results: Sequence[torch.Tensor], _: object) -> list[torch.Tensor]:
    return list(results)


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class Loaded:
    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self._memory: mmap.mmap | None = None
        self.operands = list(map(self.values, sample.inputs))
        self._place = {id(each): n for n, each in enumerate(sample.call.operands())}
        self.first = 0
        """The first of the case's results that the kernel gives."""
        self._call, self._select = self._in_the_catalogues_form(sample.call)
        matched = match(self._call)
        if not matched.unusual.isdisjoint(NOISE):
            raise NotCovered("it has dropout")
        self.is_whole = matched.unusual.isdisjoint(BAND)
        """Whether the case has all the options that could change the result."""
        self.case, operands = case_and_operands(self._call, matched)
        self.places = {name: self._place[id(each)] for name, each in operands.items()}
        """Of each of the case's tensors, among the operands."""
        self.tensors = {name: self.operands[place] for name, place in self.places.items()}

    def values(self, saved: Saved) -> torch.Tensor:
        dtype, shape = TORCH_OBJECTS[saved.dtype], stored_shape(saved.shape, View(saved.strides))
        if saved.start is None or not (count := math.prod(shape)):
            return torch.zeros((), dtype=dtype).expand(saved.shape)
        if self._memory is None:
            with Path(self.sample.path).open("rb") as file:
                self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        elements = torch.frombuffer(self._memory, dtype=dtype, count=count, offset=saved.start)
        return elements.view(shape).expand(saved.shape)

    def release(self) -> None:
        """Give back the pages that have been read. They are read again if they are needed."""
        if self._memory is not None and len(self._memory) > _MOST_RESIDENT:
            self._memory.madvise(mmap.MADV_DONTNEED)

    @cached_property
    def kernel_results(self) -> list[torch.Tensor]:
        own = self.sample.results
        return flatten([self.values(each) if isinstance(each, Saved) else each for each in own])

    @cached_property
    def results(self) -> list[torch.Tensor]:
        after = dict(enumerate(self.operands)) | {n: self.values(s) for n, s in self.sample.changed}
        return self._select(self.kernel_results, list(after.values()))

    def on_the_cpu(self) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The same as `results`, and the operands afterwards, if the CPU has that very kernel."""
        kernel, touched = kernel_named(self.sample.call.name), dict(self.sample.changed)
        operands = [t.clone() if n in touched else t for n, t in enumerate(self.operands)]

        def argument(value: Any) -> Any:
            if isinstance(value, tuple):
                return [argument(each) for each in value]
            if isinstance(value, Symbol):
                return CPU if value.name == "device" else getattr(torch, value.name)
            if isinstance(value, Operand):
                return operands[self._place[id(value)]]
            return None if isinstance(value, Opaque) else value

        def arguments() -> tuple[list[Any], dict[str, Any]]:
            call = self.sample.call
            return argument(call.args), {key: argument(v) for key, v in call.kwargs.items()}

        written = set(map(id, kernel.written(*arguments())))
        operands = [each.clone() if id(each) in written else each for each in operands]
        args, kwargs = arguments()
        with _default_dtype(TORCH_OBJECTS[self.sample.default_dtype]):
            result = kernel.run(*args, **kwargs)
        results = flatten(results_of(result, kernel.written(args, kwargs)))
        return self._select(results, operands), operands

    def invented(self) -> Case:
        """With random values, in ranges that show only the magnitudes of the real ones."""

        def measured(operand: Operand) -> Operand:
            place = self._place[id(operand)]
            is_read = self.sample.inputs[place].start is not None
            contents = contents_of(self.operands[place]) if is_read else Contents()
            return replace(operand, contents=contents)

        call = without_data_integers(blurred(self._call.map_operands(measured)))
        return self._with_its_aliases(case_of(call))

    def with_real_values(self, piece: Piece) -> Case:
        """It keeps its layouts and formats."""
        specs = {name: replace(spec, values=(0,)) for name, spec in self.case.tensors.items()}
        for axis, _, length in piece.spans:
            for name, dim in axis.inputs.items():
                specs[name] = resized(specs[name], dim, length)
        for name, spec in specs.items():
            values = piece.of_input(name, self.tensors[name])
            specs[name] = with_array(spec, flat(values[tuple(map(slice, spec.stored_shape))]))
        case = Case(specs, self.case.steps)
        return case if piece.spans else self._with_its_aliases(case)

    def _with_its_aliases(self, case: Case) -> Case:
        """One tensor that was passed twice."""
        if self.first:
            return case
        first: dict[object, str] = {}
        names = {
            name: first.setdefault(self.sample.inputs[self.places[name]]._replace(start=0), name)
            for name in case.step.operands()
        }
        return case.with_step(case.step.renamed(names))

    def _in_the_catalogues_form(self, call: Call) -> tuple[Call, _Select]:
        """For the kernels whose op takes or gives other things than they do."""
        made, default = next(iter(self.sample.results), None), self.sample.default_dtype
        is_new = isinstance(made, Saved) and made.dtype == default and not call.operands()
        if is_new and default != "float32":
            call = replace(call, kwargs={**call.kwargs, "dtype": Symbol(default)})
        match function_of(call.name):
            case "native_batch_norm":
                running = [self._place[id(each)] for each in call.args[3:5] if each is not None]
                return call, lambda results, after: [results[0], *(after[n] for n in running)]
            case "_prelu_kernel_backward":
                shape = self.operands[2].shape
                return call, lambda results, _: [results[0], results[1].sum_to_size(shape)]
            case "_amp_foreach_non_finite_check_and_unscale_":
                # This is one item of a list, and any of the others may have set the flag.
                gradient, flag, _ = self.operands
                must_be_set = flag.any() or not all(x.isfinite().all() for x in slices_of(gradient))
                return call, lambda results, _: [results[0], results[1] if must_be_set else flag]
            case "native_batch_norm_backward":
                return self._as_a_gradient_of_batch_norm(*call.args)
            case name if name.startswith(_ONLY_THE_FIRST):
                return call, lambda results, _: [results[0]]
            case "npu_fused_infer_attention_score" | "npu_fused_infer_attention_score_v2":
                # The second result is a placeholder unless it was asked for.
                asked = any(map(call.kwargs.get, ("softmax_lse_flag", "return_softmax_lse")))
                return call, lambda results, _: list(results[: 1 + asked])
            case "_fused_adam_" | "_fused_adamw_" as name:
                options = {k: v for k, v in call.kwargs.items() if v is not None and k != "amsgrad"}
                options["step"] = int(self.operands[self._place[id(next(leaves(call.args[5])))]])
                options["decoupled"] = name == "_fused_adamw_"
                # It lists the gradient among what it writes, but only a scale changes it.
                unscaled = slice(1, 2 if "grad_scale" in options else 1)
                return (
                    Call("aten::_fused_adam", call.args[:5], options),
                    lambda results, _: [results[0], *results[2:], *results[unscaled]],
                )
        return call, _as_they_are

    def _as_a_gradient_of_batch_norm(self, *args: Any) -> tuple[Call, _Select]:
        """Devices differ in the statistics that they save, so those are worked out again."""
        upstream, input, weight, mean, variance, _, _, training, eps, wanted = args

        def wanting(operand: Operand | None, gradient: bool) -> Operand | None:
            if operand is None:
                return None
            self._place[id(own := replace(operand, requires_grad=gradient))] = self._place[
                id(operand)
            ]
            return own

        # No gradient depends on the bias, so the weight stands in for it.
        first, *affine = map(wanting, (input, weight, weight), wanted)
        given = (first, *affine, mean, variance, training, 0.1, eps)
        forward = [self.operands[self._place[id(x)]] for x in (input, mean, variance) if x]
        self.first = len(forward)
        call = Call("aten::native_batch_norm", given, upstream=(upstream,))
        return call, lambda results, _: [*forward, *results]
