"""Chains: ops that feed each other, with views between them.

Each op draws its own call, and is offered the sizes of the tensor that it should take. A call
that does not fit is dropped, so no op needs to know about chains. Meta tensors tell what fits. The
CPU runs a chain only once it is drawn, and cuts it where its values can no longer be judged.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from random import Random
from typing import Any

import torch
from hypothesis import strategies as st

from npufuzz_strategies import torch_tensors
from npufuzz_strategies.generate.configs import TensorConfig, draw_config, dtype_menu
from npufuzz_strategies.generate.graphs import as_graph
from npufuzz_strategies.generate.plans import Plan, draw_signature, with_values
from npufuzz_strategies.generate.templates import CallTemplate, template_of
from npufuzz_strategies.generate.value_distributions import recipe_within
from npufuzz_strategies.generate.variants import META, Form
from npufuzz_strategies.model.case import Case, Ref, Shape, Step, Tensor, Variant
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.layouts import storage_shape
from npufuzz_strategies.registry import OpSpec, catalogue
from npufuzz_strategies.spec.backend import Backend
from npufuzz_strategies.spec.choices import Choices
from npufuzz_strategies.spec.draw import Draw
from npufuzz_strategies.spec.search_space import SearchSpace
from npufuzz_strategies.spec.sizes import ScaleName

MOST_CHAIN_ELEMENTS = 4096
_LENGTHS = (2, 2, 3, 3, 3, 4, 4, 5, 6)
VIEWS = ("transpose", "permute", "reshape", "slice", "select", "unsqueeze", "squeeze", "view")
_VIEW_SHARE, _PREPENDED_SHARE, _REUSE_SHARE = 0.4, 0.25, 0.4
_WRITE_SHARE, _THROUGH_A_VIEW_SHARE, _GRADIENTS_SHARE = 0.3, 0.6, 0.4
# Whether these give a view depends on strides, which a device may choose.
_MAYBE_VIEWS = ("reshape", "view")
_COMMON_WEIGHT = 8
_TRIES, _DRAWS_FOR_A_CHAIN = 12, 4
# Short and long rows take different paths through a compiler's vectoriser.
_SCALES: tuple[ScaleName, ...] = ("full", "tile", "small", "tile")
_DISTRIBUTIONS = ("ordinary",) * 6 + ("positive", "ties")
_LARGEST = 2.0**12


def is_chainable(spec: OpSpec) -> bool:
    """Whether its operands' values decide its result."""
    policy = spec.policy
    unique = not (policy.properties or policy.canonical or policy.quantised)
    plain = spec.family not in ("creation", "metadata") and spec.name not in ("transfer", "item")
    return unique and plain and spec.checks_arguments


@dataclass(frozen=True)
class _Chain:
    case: Case
    plans: Mapping[str, Plan]
    """Of each call, by the suffix of its tensors' names."""
    open_inputs: tuple[str, ...]
    """The inputs of the first step that may hold any value."""
    tensors: Mapping[str, torch.Tensor]
    """The inputs and the results, as meta tensors."""
    base: str | None = None
    """The earlier result that the last step wrote to, through a view or not."""

    @property
    def output(self) -> str:
        """What the next step takes."""
        return self.base or self.case.step.results[0]


class Chains:
    """Endless chains of the given ops. Where none fits another, a chain has one step."""

    def __init__(self, seed: int, index: int, ops: Sequence[str], space: SearchSpace) -> None:
        self._record, self._space = Backend(Random(f"{seed}/chains/{index}")).record, space
        specs = [catalogue()[op] for op in ops]
        self._ops = [spec for spec in specs for _ in range(_COMMON_WEIGHT if spec.common else 1)]
        self._views = [spec for spec in specs if spec.name in VIEWS]

    def __iter__(self) -> Iterator[Case]:
        while True:
            yield from self._cases()

    def _cases(self) -> Iterator[Case]:
        for _ in range(_DRAWS_FOR_A_CHAIN):
            chain, _choices = self._record(self._chain)
            if (case := _usable_start(chain.case)).is_chain:
                break
        if self._space.graphs:
            case, _choices = self._record(lambda draw: as_graph(Choices(draw), case))
        if "backward" in self._space.chain_variants and case.is_chain:
            case, _choices = self._record(lambda draw: _with_backward(Choices(draw), chain, case))
        yield _with_own_names(case)
        for _ in range(self._space.value_sets - 1):
            other, _choices = self._record(lambda draw: _refilled(Choices(draw), chain, case))
            if other != case:
                yield _with_own_names(other)

    def _chain(self, draw: st.DrawFn) -> _Chain:
        return _Drawer(draw, self._ops, self._views, self._space).chain()


class _Drawer:
    def __init__(
        self, draw: st.DrawFn, ops: list[OpSpec], views: list[OpSpec], space: SearchSpace
    ) -> None:
        self._raw_draw, self._draw, self._space = draw, Choices(draw), space
        self._ops, self._views, self._links = ops, views, 0
        self._sure_views = [spec for spec in views if spec.name not in _MAYBE_VIEWS]
        self._writers = [spec for spec in ops if spec.inplace]
        self._most = min(space.max_elements, MOST_CHAIN_ELEMENTS // 4)

    def chain(self) -> _Chain:
        draw = self._draw
        for _ in range(_TRIES):
            spec = draw.choice(*self._ops)
            dtype = draw.pick(dtype_menu(spec.dtypes, self._space.dtypes, 3))
            first = self._link(self._template(spec, None), dtype)
            if (chain := self._with_results(first)) is not None:
                break
        else:
            return first
        for _ in range(draw.choice(*_LENGTHS) - 1):
            grow = self._before if draw.chance(_PREPENDED_SHARE) else self._after
            viewed = self._views and draw.chance(_VIEW_SHARE) and grow(chain, self._views)
            chain = (viewed and grow(viewed, self._ops)) or grow(chain, self._ops) or chain
        if "inplace" in self._space.chain_variants and self._writers and draw.chance(_WRITE_SHARE):
            return self._with_a_write(chain) or chain
        return chain

    def _with_a_write(self, chain: _Chain) -> _Chain | None:
        """A step writes into the last result, and one more reads the whole of it."""
        if catalogue()[chain.case.op].policy.exact:
            return None  # Its result may be a view of an input.
        through = self._sure_views and self._draw.chance(_THROUGH_A_VIEW_SHARE)
        viewed = (through and self._after(chain, self._sure_views)) or chain
        written = self._after(viewed, self._writers, "inplace")
        return written and self._after(replace(written, base=chain.output), self._ops)

    def _template(self, spec: OpSpec, offered: Shape | None) -> CallTemplate:
        sizes = Draw(self._raw_draw, self._most, self._draw.choice(*_SCALES), offered)
        return template_of(spec, spec.strategy(sizes))

    def _link(self, template: CallTemplate, dtype: str) -> _Chain:
        """One call, whose tensors have names that no other link has."""
        draw, self._links = self._draw, self._links + 1
        config, suffix = TensorConfig("functional", dtype), f"_{self._links}"
        if draw.chance(0.3) or self._space.formats_requested:
            drawn = draw_config(draw, template, self._space)
            config = config._replace(layout=drawn.layout, format=drawn.format, focus=drawn.focus)
        plan = draw_signature(draw, template, self._space, config)
        case = with_values(draw, plan, draw.choice(*_DISTRIBUTIONS)).call
        names = {name: name + suffix for name in case.tensors}
        step = replace(case.step.renamed(names), results=(case.op + suffix,))
        operands = ((name, template.operands[name]) for name in case.tensors)
        free = tuple(names[name] for name, x in operands if not (x.dtype or x.within or x.values))
        tensors = {names[name]: tensor for name, tensor in case.tensors.items()}
        return _Chain(Case(tensors, (step,)), {suffix: plan}, free, {})

    def _links_for(self, specs: Sequence[OpSpec], shape: Shape, dtype: str) -> Iterator[_Chain]:
        for _ in range(_TRIES):
            spec = specs[self._draw.integer(0, len(specs) - 1)]
            if dtype in spec.dtypes and dtype in self._space.dtypes:
                template = self._template(spec, shape)
                if any(sorted(x.shape) == sorted(shape) for x in template.operands.values()):
                    yield self._link(template, dtype)

    def _after(
        self, chain: _Chain, specs: Sequence[OpSpec], variant: Variant = "functional"
    ) -> _Chain | None:
        for link in self._links_for(specs, *_form(chain.tensors[chain.output])):
            fed: dict[str, str] = {}
            for name in link.open_inputs:
                form = _form(link.case.tensors[name])
                fitting = [n for n, each in chain.tensors.items() if _form(each) == form]
                if chain.output in fitting and chain.output not in fed.values():
                    fed[name] = chain.output
                # What a step reads must not overlap what it writes.
                elif fitting and variant == "functional" and self._draw.chance(_REUSE_SHARE):
                    fed[name] = self._draw.choice(*fitting)
            step = replace(link.case.step.renamed(fed), variant=variant)
            taken = step.args[:1] if variant == "inplace" else map(Ref, fed.values())
            if Ref(chain.output) in taken:
                tensors = {**chain.case.tensors, **link.case.tensors}
                case = Case(tensors, (*chain.case.steps, step)).pruned()
                longer = replace(chain, case=case, plans={**chain.plans, **link.plans}, base=None)
                if fits := self._with_results(longer):
                    return fits
        return None

    def _before(self, chain: _Chain, specs: Sequence[OpSpec]) -> _Chain | None:
        if not chain.open_inputs:
            return None
        name = self._draw.choice(*chain.open_inputs)
        shape, dtype = wanted = _form(chain.case.tensors[name])
        if specs is self._views:
            # A view's input has the sizes in another order.
            shape = tuple(shape[dim] for dim in self._draw.distinct(len(shape), len(shape)))
        for link in self._links_for(specs, shape, dtype):
            if (alone := self._with_results(link)) and _form(alone.tensors[link.output]) == wanted:
                later = (step.renamed({name: link.output}) for step in chain.case.steps)
                steps = (link.case.step, *later)
                case = Case({**link.case.tensors, **chain.case.tensors}, steps).pruned()
                longer = replace(alone, case=case, plans={**chain.plans, **link.plans})
                if fits := self._with_results(longer):
                    return fits
        return None

    def _with_results(self, chain: _Chain) -> _Chain | None:
        """If each step gives a result of a size and dtype that can be judged."""
        case, rounded = chain.case, False
        if any(tensor.host for tensor in case.tensors.values()) or case.elements > self._most:
            return None
        tensors = {n: _meta(t) for n, t in case.tensors.items() if n not in chain.tensors}
        tensors |= chain.tensors
        for step in case.steps:
            if step.results[0] not in tensors:
                if "device" in step.kwargs or (result := _first_result(step, tensors)) is None:
                    return None
                tensors[step.results[0]] = result
            if (dtype := _form(tensors[step.results[0]])[1]) not in self._space.dtypes:
                return None
            # After a rounding, a comparison or an index may go either way.
            if rounded and not DTYPES[dtype].inexact:
                return None
            rounded |= DTYPES[dtype].inexact and not catalogue()[step.op].policy.exact
        return replace(chain, tensors=tensors)


def _meta(tensor: Tensor) -> torch.Tensor:
    dtype = torch_tensors.TORCH_OBJECTS[tensor.dtype]
    return torch_tensors.view_of(
        torch.empty(storage_shape(tensor), dtype=dtype, device=META), tensor
    )


def _form(tensor: torch.Tensor | Tensor) -> Form:
    dtype: Any = tensor.dtype
    return tuple(tensor.shape), torch_tensors.DTYPE_NAMES.get(dtype, dtype)


def _first_result(step: Step, tensors: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
    try:
        if step.variant == "inplace" and (write := catalogue()[step.op].inplace):
            args, kwargs = torch_tensors.arguments(step, tensors)
            write(*args, **kwargs)
            result: torch.Tensor = args[0]
        else:
            result, *_ = torch_tensors.flatten(torch_tensors.call_on_cpu(step, tensors))
    except Exception:
        return None
    return result if 0 < result.numel() <= MOST_CHAIN_ELEMENTS else None


def _results_on_cpu(case: Case) -> Iterator[torch.Tensor]:
    """Of each step, up to one that fails."""
    tensors = torch_tensors.views_of(case, torch_tensors.host_buffers(case))
    for step in case.steps:
        if (result := _first_result(step, tensors)) is None:
            return
        tensors.update(dict.fromkeys(step.results, result))
        yield result


def _usable_start(case: Case) -> Case:
    """The steps that the CPU runs with results of a moderate magnitude, and at least one."""
    moderate = (each.to(torch.complex64).abs().max() < _LARGEST for each in _results_on_cpu(case))
    *earlier, last = case.steps[: len(list(takewhile(bool, moderate))) or 1]
    return Case(case.tensors, (*earlier, replace(last, results=()))).pruned()


def _with_backward(draw: Choices, chain: _Chain, case: Case) -> Case:
    """At times, the last step also gives the gradients of the chain's inputs."""
    if case.step.variant != "functional" or not draw.chance(_GRADIENTS_SHARE):
        return case
    wanted = {
        name + suffix: replace(own, requires_grad=True)
        for suffix, plan in chain.plans.items()
        for name, operand in plan.template.operands.items()
        if (own := case.tensors.get(name + suffix))
        and operand.differentiable
        and DTYPES[own.dtype].inexact
    }
    specs = [catalogue()[step.op] for step in case.steps]
    if not (wanted and all(spec.backward and not spec.corrected for spec in specs)):
        return case
    shape, dtype = _form(chain.tensors[chain.case.steps[len(case.steps) - 1].results[0]])
    upstream = Tensor(shape, dtype, recipe_within(draw.seed(), dtype, -2, 2))
    step = replace(case.step, variant="backward", upstream=("grad",))
    whole = Case({**case.tensors, **wanted, "grad": upstream}, (*case.steps[:-1], step))
    return whole if _has_gradients(whole) else case


def _has_gradients(case: Case) -> bool:
    """Autograd refuses a chain that writes over what an earlier step has saved."""
    if len(results := list(_results_on_cpu(case))) < len(case.steps):
        return False
    try:
        results[-1].sum().real.backward()
    except Exception:
        return False
    return True


def _with_own_names(case: Case) -> Case:
    """Where no chain could be made, a single call is left, whose tensors are known by name."""
    if case.is_chain:
        return case
    names = {name: name.rpartition("_")[0] or name for name in case.tensors}
    return Case({names[n]: t for n, t in case.tensors.items()}, (case.step.renamed(names),))


def _refilled(draw: Choices, chain: _Chain, case: Case) -> Case:
    return case.with_tensors(
        {
            name + suffix: replace(own, values=tensor.values)
            for suffix, plan in chain.plans.items()
            for name, tensor in with_values(draw, plan, "ordinary").call.tensors.items()
            if (own := case.tensors.get(name + suffix)) and not own.constant
        }
    )
