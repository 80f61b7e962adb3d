"""Undo each feature of a shrunk case in turn, to learn which of them its failure needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from npufuzz.shrink import dimensions
from npufuzz.shrink.needs import ANY, PARTICULAR, Need, Setting, undoings
from npufuzz.shrink.roles import Roles, with_keyword
from npufuzz.shrink.search import same_way
from npufuzz.shrink.trials import Trials
from npufuzz.shrink.value_classes import DATA_CLASSES, INDEX_CLASSES
from npufuzz.verdict import Result
from npufuzz_strategies.case import Case
from npufuzz_strategies.dtype_table import DTYPES
from npufuzz_strategies.layouts import Layout
from npufuzz_strategies.storage_formats import legal_formats
from npufuzz_strategies.values import values_of

# Below this, a size only gives the failure room to show.
_TELLING_SIZE = 4


def explain(
    failing: Result, roles: Roles, trials: Trials, dtypes: Sequence[str], formats: Sequence[str]
) -> tuple[tuple[Need, ...], str]:
    """The needs, and in words the nearest case that passes, among the target's dtypes and formats.

    It raises if the trials run out: half the needs would match, and so hide, other failures.
    """
    explainer = _Explainer(failing, roles, trials, dtypes, formats)
    needs = tuple(dict.fromkeys(explainer.needs()))
    return needs, explainer.nearest


class _Explainer:
    def __init__(
        self,
        failing: Result,
        roles: Roles,
        trials: Trials,
        dtypes: Sequence[str],
        formats: Sequence[str],
    ) -> None:
        assert failing.failure is not None
        self._case, self._failure = failing.case, failing.failure
        self._roles, self._trials, self._dtypes, self._formats = roles, trials, dtypes, formats
        self.nearest = ""

    def _fails(self, cases: Iterable[Case]) -> bool | None:
        """Whether the first valid case fails in the same way. None if it was not compared."""
        result = self._trials.first_valid(cases)
        if result is None or not result.compared:
            return None
        return same_way(self._failure, result.failure)

    def _needed(self, need: Need) -> bool:
        case, roles = self._case, self._roles
        return need.holds(case, roles) and self._fails(undoings(need, case, roles)) is False

    def _subject(self, name: str) -> str:
        is_companion = name in self._case.step.companions()
        return (
            ANY if not is_companion and (self._roles.op.symmetric or name[-1].isdigit()) else name
        )

    def needs(self) -> Iterator[Need]:
        case = self._case
        if case.step.variant != "functional":
            yield from filter(self._needed, [Need("variant", values=(case.step.variant,))])
        yield from self._dtype()
        yield from self._placements()
        yield from self._arguments()
        yield from self._values()
        yield from self._sizes()

    def _dtype(self) -> Iterator[Need]:
        own = self._roles.dtypes(self._case)
        if self._needed(mixed := Need("mixed_dtypes")):
            yield mixed
        elif own:
            others = [d for d in self._roles.op.dtypes if d in self._dtypes and d not in own]
            cases = {dtype: self._roles.retype(self._case, dtype) for dtype in others}
            fails = {dtype: self._fails([case]) for dtype, case in cases.items()}
            # A dtype that cannot hold the values says nothing of dtypes.
            passing = [d for d in others if fails[d] is False and self._keeps_values(cases[d])]
            passing.sort(key=lambda dtype: DTYPES[dtype].kind != DTYPES[own[0]].kind)
            if passing:
                failing = (*own, *(dtype for dtype in others if fails[dtype]))
                yield Need("dtype", values=failing, otherwise=passing[0])

    def _keeps_values(self, retyped: Case) -> bool:
        return all(
            np.allclose(values_of(retyped.tensors[name]), values_of(tensor), 0.01, 0, True)
            for name, tensor in self._roles.data(self._case).items()
        )

    def _placements(self) -> Iterator[Need]:
        case = self._case
        for name, tensor in case.tensors.items():
            subject = self._subject(name)
            if tensor.format and self._needed(need := Need("format", subject, (tensor.format,))):
                others = [
                    f for f in legal_formats(tensor.shape, self._formats) if f != tensor.format
                ]
                also = [
                    other
                    for other in others
                    if self._fails([case.with_tensors({name: replace(tensor, format=other)})])
                ]
                yield replace(need, values=(tensor.format, *also))
            candidates = [Need("layout", subject, (kind,)) for kind in Layout.of(tensor).kinds()]
            candidates.append(Need("host", subject))
            if tensor.device_dtype:
                candidates.append(Need("device_dtype", subject, (tensor.device_dtype,)))
            yield from filter(self._needed, candidates)

    def _arguments(self) -> Iterator[Need]:
        case, known = self._case, self._roles.arguments
        for key in dict.fromkeys([*case.step.kwargs, *known.choices]):
            if key not in known.choices:
                yield from filter(self._needed, [Need("argument", key)])
                continue
            settings: list[Setting] = [known.defaults.get(key), *known.choices[key]]  # type: ignore[list-item]
            own = self._roles.value(case, key)
            fails = {
                setting: setting == own or self._fails([with_keyword(case, key, setting)])
                for setting in settings
            }
            if passing := [setting for setting, failed in fails.items() if failed is False]:
                failing = tuple(setting for setting, failed in fails.items() if failed)
                yield Need("mode", key, failing, passing[0])

    def _values(self) -> Iterator[Need]:
        case, roles = self._case, self._roles
        among = [Need("among", key) for key in roles.index_arguments(case)]
        found = list(filter(self._needed, among))
        yield from found
        if not found:
            yield from filter(self._needed, [Need("index", values=(c,)) for c in INDEX_CLASSES])
        found = list(filter(self._needed, [Need("values", values=(c,)) for c in DATA_CLASSES]))
        yield from found[:1] or filter(self._needed, [Need("values", values=(PARTICULAR,))])

    def _sizes(self) -> Iterator[Need]:
        case, roles = self._case, self._roles
        for size in dimensions.sizes_of(case):
            if size > 1:
                yield from self._size(size)
        inputs = dimensions.inputs_of(case)
        empty = [Need("empty", self._subject(name)) for name, t in inputs.items() if not t.elements]
        yield from filter(self._needed, [*empty[:1], Need("unit")])
        for axes, lowered in dimensions.lower_ranks(case, roles):
            if self._fails([lowered]) is False:
                name = axes[0][0]
                yield Need("rank", self._subject(name), (len(inputs[name].shape),))
                break

    def _size(self, size: int) -> Iterator[Need]:
        case, roles = self._case, self._roles
        for axes in reversed(dimensions.linkings(case, size)):
            if self._fails(dimensions.resize(case, roles, axes, size - 1)) is not False:
                continue
            name, dim = axes[0]
            self.nearest = self.nearest or f"passes at {name}.shape[{dim}] = {size - 1}"
            if size >= _TELLING_SIZE:
                on_edge = self._fails(dimensions.resize(case, roles, axes, size + 1)) is False
                yield Need("tile" if on_edge else "size", self._subject(name), (size,))
            return
