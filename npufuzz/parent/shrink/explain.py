"""Learn which features of a shrunk case its failure needs, and how widely each can be stated.

Each feature is ablated in turn. If the case then passes, the feature's siblings are tried too.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from npufuzz.common.edits import siblings
from npufuzz.common.edits import tensors as edit
from npufuzz.common.edits.roles import Roles, sign_of, with_keyword
from npufuzz.common.model.conditions import ANY, Condition, Setting
from npufuzz.common.model.results import Result
from npufuzz.parent.shrink.experiments import Experiments
from npufuzz.parent.shrink.explain_layouts import layout_conditions
from npufuzz.parent.shrink.explain_lifecycle import explain_lifecycle
from npufuzz.parent.shrink.explain_sizes import SizeExplainer
from npufuzz.parent.shrink.explain_values import value_conditions
from npufuzz.parent.shrink.huge import huge_condition, nearest_pass
from npufuzz.parent.shrink.trials import Trials
from npufuzz_strategies.model.autocast import HALVES
from npufuzz_strategies.model.case import Symbol
from npufuzz_strategies.model.dtypes import DTYPES, FLOATS
from npufuzz_strategies.model.formats import is_private, legal_formats
from npufuzz_strategies.model.huge import is_padded
from npufuzz_strategies.spec.search_space import SearchSpace

_NUMBERS_OF_EACH_SIGN = {"negative": -2, "zero": 0, "positive": 2}


class Explanation(NamedTuple):
    conditions: tuple[Condition, ...]
    nearest: str
    """The nearest case that passes, in words."""


def explain(
    failing: Result, roles: Roles, trials: Trials, space: SearchSpace, *, thorough: bool = True
) -> Explanation:
    """Among the space's dtypes and formats. Unless `thorough`, no larger case is tried.

    It raises if the trials run out: half the conditions would match, and so hide, other failures.
    """
    if failing.case.kind != "calls":
        return Explanation(explain_lifecycle(failing, roles, trials), "")
    if failing.failure and failing.failure.kind == "missing_error":
        return Explanation((), "")  # Any edit of the sizes changes which indices are bad.

    def explained(trials: Trials, thorough: bool) -> Explanation:
        return _Explainer(Experiments(failing, roles, trials, thorough), space).explanation()

    trials.rehearse(lambda dry: explained(dry, False))
    return explained(trials, thorough)


class _Explainer:
    def __init__(self, experiments: Experiments, space: SearchSpace) -> None:
        self._try, self._space = experiments, space
        self._case, self._roles = experiments.case, experiments.roles

    def explanation(self) -> Explanation:
        case, needed = self._case, self._try.needed_among
        conditions, nearest = list[Condition](), ""
        if case.writes_through_a_view:
            conditions.append(Condition("view_write"))
        elif case.is_chain:
            earlier = tuple(dict.fromkeys(step.op for step in case.steps[:-1]))
            conditions.append(Condition("fed", values=earlier))
        if case.is_huge:
            conditions.append(huge_condition(case))
            nearest = nearest_pass(case, self._try.trials)
        conditions += needed([Condition("dynamic")])
        conditions += (in_mode := list(self._call_mode()))
        # Any other mode belongs to one variant.
        if case.step.variant != "functional" and (case.step.mode in HALVES or not in_mode):
            conditions += needed([Condition("variant", values=(case.step.variant,))])
        if is_padded(case):
            return Explanation(tuple(conditions), nearest)  # The others would take minutes.
        conditions += [*self._passing_variants(), *self._dtype(), *self._formats()]
        conditions += [*layout_conditions(self._try, self._space.layouts), *self._placements()]
        conditions += [*self._arguments(), *value_conditions(self._try)]
        sizes = SizeExplainer(self._try)
        conditions += sizes.conditions()
        # If there is no other condition, even a small size separates this failure from others.
        return Explanation(
            tuple(dict.fromkeys(conditions or sizes.small)), nearest or sizes.nearest
        )

    def _call_mode(self) -> Iterator[Condition]:
        case, mode = self._case, self._case.step.mode
        if mode and self._try.needed(own := Condition("call_mode", values=(mode,))):
            others = (each for each in HALVES if mode in HALVES and each != mode)
            edited = {each: case.with_step(replace(case.step, mode=each)) for each in others}
            failing = (each for each in edited if self._try.fails([edited[each]]) is not False)
            yield replace(own, values=(mode, *failing))

    def _passing_variants(self) -> Iterator[Condition]:
        case, offered = self._case, self._roles.op.variants
        plain = case.step.variant == "functional" and not case.step.mode
        if self._try.thorough and len(case.steps) == 1 and plain:
            writing = (v for v in ("inplace", "out") if v in offered and v in self._space.variants)
            cases = {each: siblings.as_variant(case, self._roles, each) for each in writing}
            fails = {each: self._try.fails(cases[each], or_else=None) for each in cases}
            if passing := tuple(each for each in fails if fails[each] is False):
                yield Condition("without", values=passing)

    def _dtype(self) -> Iterator[Condition]:
        case, roles = self._case, self._roles
        if case.step.mode in (*HALVES, "cast_out"):
            return  # The dtypes are a part of the mode.
        if self._try.needed(mixed := Condition("mixed_dtypes")):
            yield mixed
        elif own := roles.dtypes(case):
            others = [d for d in roles.op.dtypes if d in self._space.dtypes and d not in own]
            fails = {dtype: self._try.fails([roles.retype(case, dtype)]) for dtype in others}
            # In bool most wrong numbers look right, and a dtype must hold the values to count.
            passing = [d for d in others if fails[d] is False and d != "bool" and self._holds(d)]
            if roles.op.comparison == "derived":
                # Its bounds are wide, so a less precise dtype may only hide the error.
                passing = [d for d in passing if DTYPES[d].eps <= DTYPES[own[0]].eps]
            kin = [dtype for dtype in others if DTYPES[dtype].kind == DTYPES[own[0]].kind]
            failing = (*own, *(dtype for dtype in others if fails[dtype]))
            every_float = own[0] in FLOATS and set(kin).isdisjoint(passing)
            if passing and not every_float:
                otherwise = min(passing, key=lambda dtype: dtype not in kin)
                yield Condition("dtype", values=failing, otherwise=otherwise)

    def _holds(self, dtype: str) -> bool:
        data = self._roles.data(self._case).values()
        return all(edit.keeps_values(tensor, dtype) for tensor in data if self._try.has_own_values)

    def _formats(self) -> Iterator[Condition]:
        case = self._case
        for name, tensor in case.tensors.items():
            condition = tensor.format and Condition(
                "format", self._try.subject(name), (tensor.format,)
            )
            if not (condition and self._try.needed(condition)):
                continue
            fails = {
                each: self._try.fails([case.with_tensors({name: replace(tensor, format=each)})])
                for each in legal_formats(tensor.shape, self._space.formats)
                if each != tensor.format
            }
            private = [fails[each] for each in fails if is_private(each)]
            failing = [each for each in fails if fails[each]]
            if any(private) and False not in private:
                failing += filter(is_private, self._space.formats)
            yield replace(condition, values=tuple(dict.fromkeys([tensor.format, *failing])))

    def _placements(self) -> Iterator[Condition]:
        for name, tensor in self._case.tensors.items():
            subject = self._try.subject(name)
            candidates = [Condition("host", subject), Condition("constant", subject)]
            if tensor.device_dtype:
                candidates.append(Condition("device_dtype", subject, (tensor.device_dtype,)))
            yield from self._try.needed_among(candidates)
        for name, number in self._roles.numbers(self._case).items():
            if self._try.needed(Condition("scalar", name)):
                as_float = self._roles.with_named(self._case, {name: float(number)})
                only_int = type(number) is int and self._try.fails([as_float]) is False
                # Keywords, such as a clamp's bounds, are numbers or tensors all together.
                subject = ANY if name in self._case.step.kwargs else name
                yield Condition("scalar", subject, ("int",) * only_int)

    def _arguments(self) -> Iterator[Condition]:
        case, roles = self._case, self._roles
        named = roles.named(case)
        for key in dict.fromkeys([*named, *roles.schema.choices]):
            if key in roles.schema.choices:
                yield from self._mode(key)
            elif key.startswith("dim") and self._try.needed(
                from_the_end := Condition("argument", key, ("negative",))
            ):
                yield from_the_end
            elif key in case.step.kwargs and self._try.needed(given := Condition("argument", key)):
                if isinstance(value := named[key], Symbol) and value.name in DTYPES:
                    yield self._by_dtype(key, value.name) or given
                else:
                    yield given if key.startswith("dim") else self._by_sign(given)

    def _by_dtype(self, key: str, own: str) -> Condition | None:
        kin = (d for d in self._space.dtypes if DTYPES[d].kind == DTYPES[own].kind and d != own)
        fails = {d: self._try.fails([with_keyword(self._case, key, Symbol(d))]) for d in kin}
        passing = next((dtype for dtype in fails if fails[dtype] is False), None)
        failing = (own, *(dtype for dtype in fails if fails[dtype]))
        return Condition("dtype", key, failing, passing) if passing else None

    def _by_sign(self, given: Condition) -> Condition:
        value = self._case.step.kwargs[key := given.subject]
        if not isinstance(value, int | float) or key in self._roles.index_arguments(self._case):
            return given
        fails = {
            sign: sign == sign_of(value)
            or self._try.fails([with_keyword(self._case, key, type(value)(number))])
            for sign, number in _NUMBERS_OF_EACH_SIGN.items()
        }
        failing = tuple(sign for sign, failed in fails.items() if failed is not False)
        # That 0 passes says little: it often switches the argument off.
        return given if {"negative", "positive"} <= set(failing) else replace(given, values=failing)

    def _mode(self, key: str) -> Iterator[Condition]:
        case, schema = self._case, self._roles.schema
        settings: list[Setting] = [schema.defaults.get(key), *schema.choices[key]]  # type: ignore[list-item]
        own = self._roles.value(case, key)
        fails = {
            setting: setting == own or self._try.fails([with_keyword(case, key, setting)])
            for setting in settings
        }
        if passing := [setting for setting, failed in fails.items() if failed is False]:
            failing = tuple(setting for setting, failed in fails.items() if failed)
            yield Condition("mode", key, failing, passing[0])
