"""Find out what a target can hold before fuzzing it, so that one gap is not a hundred findings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import get_args

from npufuzz.common.edits.probe_cases import addition, transfer_of
from npufuzz.common.edits.tensors import ordinary
from npufuzz.common.model.errors import UsageError
from npufuzz.common.model.op_info import OpInfo
from npufuzz.common.model.results import Result
from npufuzz.parent.engine.options import Search, Selection
from npufuzz.parent.engine.target_run import TargetRun
from npufuzz_strategies.model.autocast import HALVES
from npufuzz_strategies.model.case import Case, Mode, Shape, Tensor, View
from npufuzz_strategies.model.dtypes import DTYPES
from npufuzz_strategies.model.formats import is_private
from npufuzz_strategies.spec.draw import DEFAULT_MAX_ELEMENTS
from npufuzz_strategies.spec.search_space import SearchSpace

_VIEWS = {
    "transposed": View((1, 2)),
    "sliced": View((6, 2), tail=1),
    "offset": View((3, 1), offset=1),
    "expanded": View((0, 1)),
}


def choose_known_good(target: TargetRun) -> None:
    """Give the workers a case that passes now, with which to test the card after a fault."""
    for case in (addition(), transfer_of(addition().tensors["input"])):
        result = _run(target, case)
        # A compiler that lacks its tools still passes the cases that need no code.
        if target.info.capabilities.generates_code and not result.judged:
            raise UsageError(f"{target.info.name} cannot run an addition: {result.reason}")
        if result.outcome == "passed":
            for worker in target.pool.workers:
                worker.known_good = case
            return


def probe(
    target: TargetRun, ops: Sequence[OpInfo], selection: Selection, search: Search
) -> tuple[SearchSpace, list[Result]]:
    """What can be fuzzed, and the copies to the device that went wrong."""
    failures: list[Result] = []

    def refusal(tensor: Tensor) -> str | None:
        result = _run(target, transfer_of(ordinary(tensor)))
        if result.failure is not None and result.failure.kind != "error":
            failures.append(result)
        elif result.failure or not result.judged:
            return result.failure.detail if result.failure else result.reason
        elif result.case.tensors["input"].format != tensor.format:
            return "a cast to it gives another format"
        return None

    def available(
        what: str, probes: Mapping[str, Tensor], asked: Sequence[str] = ()
    ) -> tuple[str, ...]:
        refusals = {name: refusal(tensor) for name, tensor in probes.items()}
        if unsupported := {name: why for name, why in refusals.items() if why is not None}:
            text = f"{target.info.name} lacks the {what} {', '.join(unsupported)}"
            cause = next(iter(unsupported.values()))
            if set(asked) & set(unsupported):
                target.run.problem(f"{text} ({cause})")
            elif what != "dtype" or not all(op.kernel for op in ops):
                target.run.note(f"{text}, so cases that need one are left out ({cause})")
        return tuple(name for name in probes if name not in unsupported)

    # All of them, since an op may give a dtype that it does not take.
    held = available("dtype", {dtype: Tensor((2, 3), dtype) for dtype in DTYPES}, selection.dtypes)
    wanted = [d for d in selection.dtypes if any(d in op.dtypes for op in ops)] or list(DTYPES)
    dtypes = tuple(dtype for dtype in wanted if dtype in held)
    if not dtypes:
        raise UsageError(f"{target.info.name} can hold none of the dtypes {', '.join(wanted)}")
    views = {kind: Tensor((2, 3), dtypes[0], view=view) for kind, view in _VIEWS.items()}
    capabilities = target.info.capabilities
    layouts = available("view layout", views) if capabilities.views else ()
    offered = capabilities.formats
    # A kernel that reads memory itself knows no storage format, unless its user says so.
    unasked = () if all(op.kernel for op in ops) else offered
    stored = {
        name: Tensor(_shape_for(name, offered[name]), dtypes[0], format=name)
        for name in selection.formats or unasked
        if name in offered
    }
    formats = available("storage format", stored, selection.formats)
    if selection.formats and not formats:
        raise UsageError(f"{target.info.name} has no storage format {', '.join(selection.formats)}")
    private = [stored[name] for name in formats if is_private(name)]
    # An index or a mask keeps its own dtype, whichever were chosen.
    others = [d for d in held if d != dtypes[0] and (d in dtypes or not DTYPES[d].inexact)]
    refused = _refused_formats(target, private, others, refusal)
    failures[:] = [each for each in failures if each.case.tensors["input"].dtype in wanted]
    modes = get_args(Mode) if capabilities.runs_eagerly else ()
    space = SearchSpace(
        dtypes=dtypes,
        missing_dtypes=tuple(dtype for dtype in DTYPES if dtype not in held),
        layouts=layouts,
        formats=formats,
        refused_formats=refused,
        variants=capabilities.variants,
        modes=tuple(mode for mode in modes if capabilities.autocast or mode not in HALVES),
        chain_variants=("inplace", "backward") if capabilities.runs_eagerly else (),
        graphs=capabilities.graphs,
        max_elements=search.max_elements or DEFAULT_MAX_ELEMENTS,
        formats_requested=bool(selection.formats),
        narrows_int64=target.info.profile.narrows_int64,
        int32_indices=target.info.profile.int32_indices,
        invalid_inputs=target.settings.invalid_inputs,
    )
    target.summary.tally.missing_dtypes = space.missing_dtypes
    return space, failures


def _refused_formats(
    target: TargetRun,
    private: Sequence[Tensor],
    dtypes: Sequence[str],
    refusal: Callable[[Tensor], str | None],
) -> frozenset[tuple[str, str]]:
    """Each pair may cost a compilation, and each refusal a restart, so few are tried."""
    refused: dict[tuple[str, str], str] = {}
    # Weights of the most dtypes are kept in this one.
    first = sorted(private, key=lambda each: each.format != "FRACTAL_NZ")
    for place, tensor in enumerate(first):
        for dtype in dtypes:
            pair = dtype, str(tensor.format)
            if pair in refused or (why := refusal(replace(tensor, dtype=dtype))) is None:
                continue
            costly = target.info.profile.poisons(why)
            untried = first[place:] if costly else [tensor]
            refused |= {(dtype, str(each.format)): why for each in untried}
        # A format that takes every dtype shows a device that only moves bytes.
        if not refused:
            return frozenset()
    if refused:
        text = f"{target.info.name} lacks some private formats for"
        names, cause = ", ".join(dict(refused.keys())), next(iter(refused.values()))
        target.run.note(f"{text} {names}, so cases that need one are left out ({cause})")
    return frozenset(refused)


def _run(target: TargetRun, case: Case) -> Result:
    def run() -> Result:
        result = target.pool.worker.run(case)
        # A result that came with the loss of its card says nothing of the other cards.
        if result.failure is not None and target.pool.other_cards:
            target.pool.worker.ready()
        return result

    return target.lost_cards.on_any_card(run) or Result(case, "invalid")


def _shape_for(storage_format: str, ranks: range) -> Shape:
    """At rank 4, a device may report ND as NCHW."""
    return (2, 3) if storage_format == "ND" else (2,) * (4 if 4 in ranks else ranks[0])
