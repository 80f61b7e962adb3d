"""The roles of a case's tensors and arguments: which are data, and which are indices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from npufuzz.common.edits.tensors import retyped
from npufuzz.common.model.op_info import OpInfo
from npufuzz_strategies.model.autocast import HALVES
from npufuzz_strategies.model.case import Argument, Case, Ref, Step, Tensor, leaves
from npufuzz_strategies.model.dtypes import INEXACT, INTEGERS
from npufuzz_strategies.model.lifecycles.actions import Table
from npufuzz_strategies.model.lifecycles.tables import TABLES, TORCH
from npufuzz_strategies.spec.schema import OpSchema, rank_gaps


@dataclass(frozen=True)
class Roles:
    op: OpInfo
    schema: OpSchema

    @property
    def table(self) -> Table:
        """A lifecycle's actions."""
        return TABLES[self.op.name][self.op.framework or TORCH]

    def _is_fixed(self, case: Case, name: str, tensor: Tensor) -> bool:
        if case.is_chain:
            # The op is only the last step's, so go by the dtype that the chain starts with.
            first = next(iter(case.tensors.values())).dtype
            return tensor.dtype in ("int64", "bool") and tensor.dtype != first
        return self.schema.has_fixed_dtype(name, tensor.dtype)

    def indices(self, case: Case) -> dict[str, Tensor]:
        return {
            name: tensor
            for name, tensor in case.tensors.items()
            if self._is_fixed(case, name, tensor) and tensor.dtype in INTEGERS
        }

    def data(self, case: Case) -> dict[str, Tensor]:
        """The inputs other than indices and masks."""
        return {
            name: tensor
            for name, tensor in case.inputs.items()
            if tensor.dtype in INEXACT or not self._is_fixed(case, name, tensor)
        }

    def _of_case_dtype(self, case: Case) -> dict[str, Tensor]:
        return {name: t for name, t in case.inputs.items() if not self._is_fixed(case, name, t)}

    def rank_shortfall(self, case: Case) -> int:
        """How far the ranks lie below those that the op's strategy draws.

        The CPU accepts some undocumented ranks, and a device that fails on them has no bug.
        """
        gaps = rank_gaps({name: tensor.shape for name, tensor in case.tensors.items()})
        least = self.schema.least_ranks
        return sum(max(least.get(pair, gap) - gap, 0) for pair, gap in gaps.items())

    def dtypes(self, case: Case) -> list[str]:
        return list(dict.fromkeys(tensor.dtype for tensor in self._of_case_dtype(case).values()))

    def retype(self, case: Case, dtype: str) -> Case:
        return case.with_tensors(
            {name: retyped(t, dtype) for name, t in self._of_case_dtype(case).items()}
        )

    def named_axes(self, case: Case, rank: int) -> Sequence[int]:
        """Those that `dim` names. An op that takes it and has none works along all."""
        if "dim" not in self.schema.names or not rank:
            return []
        dims = leaves(self.named(case).get("dim", self.schema.defaults.get("dim")))
        return [each % rank for each in dims if type(each) is int] or range(rank)

    def value(self, case: Case, key: str) -> Argument:
        return case.step.kwargs.get(key, self.schema.defaults.get(key))

    def named(self, case: Case) -> dict[str, Argument]:
        """The last step's arguments, by the names of their parameters."""
        return dict(zip(self.op.params, case.step.args, strict=False)) | dict(case.step.kwargs)

    def numbers(self, case: Case) -> dict[str, int | float]:
        """The Python numbers that stand where a tensor could."""
        return {
            name: value
            for name, value in self.named(case).items()
            if isinstance(value, int | float) and self.schema.takes(name, Ref(name))
        }

    def with_named(self, case: Case, changed: Mapping[str, Argument]) -> Case:
        return case.with_step(self.map_named(case.step, lambda key, old: changed.get(key, old)))

    def index_arguments(self, case: Case) -> dict[str, int]:
        """Keywords that name one index, such as `ignore_index`, with defaults filled in."""
        values = {**self.schema.defaults, **case.step.kwargs}
        return {
            key: value
            for key, value in values.items()
            if key.endswith(("_index", "_idx")) and isinstance(value, int)
        }

    def map_named(self, step: Step, change: Callable[[str, Argument], Argument]) -> Step:
        """Change each argument, given the name of its parameter."""
        names = [*self.op.params, *[""] * len(step.args)]
        return replace(
            step,
            args=tuple(change(name, value) for name, value in zip(names, step.args, strict=False)),
            kwargs={key: change(key, value) for key, value in step.kwargs.items()},
        )


def sign_of(value: Argument) -> str | None:
    """Of a number, or of the least in a list."""
    numbers = [each for each in leaves(value) if isinstance(each, int | float)]
    if not numbers:
        return None
    return "negative" if min(numbers) < 0 else "zero" if min(numbers) == 0 else "positive"


def with_keyword(case: Case, key: str, value: Argument, step_index: int = -1) -> Case:
    """The case with a keyword set, or left out if the value is None."""
    step = case.steps[step_index]
    kwargs = {name: each for name, each in {**step.kwargs, key: value}.items() if each is not None}
    return case.with_step(replace(step, kwargs=kwargs), step_index)


def as_functional(case: Case, step_index: int = -1) -> Case:
    step = case.steps[step_index]
    mode = step.mode if step.mode in HALVES else None
    step = replace(step, variant="functional", out=(), upstream=(), mode=mode)
    case = case.with_step(step, step_index)
    if any(step.upstream for step in case.steps):
        return case
    return case.with_tensors({n: replace(t, requires_grad=False) for n, t in case.tensors.items()})
