"""Give a verdict on one sample: the device's results against the CPU's, from the same inputs."""

import math
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from npufuzz.common.model.audit import BAD_INDEX, Distance, NonFinite, Sample, Verdict
from npufuzz.common.model.error_text import INDEX_ERROR, error_text, shortened
from npufuzz.common.model.profile import Profile
from npufuzz.common.model.results import Failure, Result, Spot
from npufuzz.common.model.tolerances import Tolerance
from npufuzz.worker.audit.samples import Loaded
from npufuzz.worker.audit.shadows import Shadows
from npufuzz.worker.builders.captures.contents import slices_of
from npufuzz.worker.builders.captures.matching import NotCovered
from npufuzz.worker.execution.heap import trim_heap_after
from npufuzz.worker.execution.steps import same
from npufuzz.worker.huge.memory import is_out_of_memory
from npufuzz.worker.oracle.pieces import Piece, Splitter
from npufuzz.worker.oracle.piecewise import Piecewise
from npufuzz.worker.oracle.reference import Reference
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.registry import catalogue

# With more elements in a piece, the oracle would need more memory than an audit may take.
_MOST_JUDGED = 1 << 22
_MOST_WORK = 1 << 27


class Checker:
    """`alive` tells the parent that the worker has not hung."""

    def __init__(
        self, profile: Profile, tolerances: Sequence[Tolerance], alive: Callable[[], None]
    ) -> None:
        self._profile, self._tolerances, self._alive = profile, tolerances, alive
        self._shadows = Shadows()
        self._wrong_ops: set[str] = set()

    def verdict(self, sample: Sample) -> Verdict:
        loaded = None
        try:
            verdict = self._verdict(loaded := Loaded(sample))
        except NotCovered as error:
            verdict = Verdict(reason=str(error))
        except Exception as error:
            verdict = _after_error(loaded, error)
        self._shadows.forget_unless_followed(sample)
        trim_heap_after(sample.size)
        if (sample.step or sample.site.phase != "forward") and not sample.plotted:
            self._shadows.clear()
        return verdict

    def _verdict(self, loaded: Loaded) -> Verdict:
        sample, case = loaded.sample, loaded.case
        if sample.error:
            failure = Failure("error", shortened(sample.error))
            return Verdict(
                Result(loaded.invented(), "failed", failure), "it raised an error", False
            )

        def after_each() -> None:
            loaded.release()
            self._alive()

        got = loaded.results
        judge = Piecewise(
            case, loaded.tensors, got, self._profile, self._tolerances, after_each, loaded.first
        )
        if judge.largest > _MOST_JUDGED:
            verdict = self._against_the_cpu(loaded, got)
        else:
            verdict = self._judged(loaded, judge)
        if verdict.result is not None and verdict.result.failure is None:
            verdict = self._changed_input(loaded) or verdict
        if verdict.result is not None and verdict.result.failure is not None:
            self._wrong_ops.add(case.op)
            verdict = replace(verdict, result=replace(verdict.result, case=loaded.invented()))
        distance: Distance | None = None
        follows = case.op == "native_dropout" or not _draws(loaded)
        if sample.plotted and follows and judge.largest <= _MOST_JUDGED:
            pieces = judge.splitter.pieces(_MOST_JUDGED)
            with suppress(Exception):
                distance = self._shadows.follow(loaded, pieces, after_each)
        return replace(verdict, non_finite=_non_finite(loaded), distance=distance)

    def _judged(self, loaded: Loaded, judge: Piecewise) -> Verdict:
        result = judge.result(fast=loaded.case.op in self._wrong_ops, most_work=_MOST_WORK)
        if result.failure is None:
            return Verdict(result)
        if _draws(loaded):
            return Verdict(result, "its result is random", certain=False)
        try:
            on_the_cpu = loaded.on_the_cpu()[0]
        except Exception:
            # The catalogue may call a fused op through a wrapper, which gives other results.
            spec = catalogue()[loaded.case.op]
            is_fused = spec.reference is not None and result.failure.kind == "wrong_value"
            return Verdict(result, "the CPU has no such kernel", is_fused and loaded.is_whole)
        if judge.also_rejects(on_the_cpu):
            if result.failure.kind == "wrong_dtype" and loaded.sample.default_dtype != "float32":
                return Verdict(reason="its dtype is the script's default, which no case can set")
            return Verdict(reason="the catalogue's op computes something else")
        return Verdict(result)

    def _against_the_cpu(self, loaded: Loaded, got: Sequence[torch.Tensor]) -> Verdict:
        """For a large call that does not split: it passes if it is as good as the CPU's."""
        expected = _whole_on_the_cpu(loaded)[loaded.first :]
        got = got[loaded.first :]
        if len(expected) == len(got) and all(map(_is_close, expected, got)):
            return Verdict(Result(loaded.case, "passed", elements=sum(t.numel() for t in got)))
        differs = Result(loaded.case, "failed", Failure("wrong_value", "it differs from the CPU's"))
        return Verdict(differs, "it is too large to judge, and does not split", certain=False)

    def _changed_input(self, loaded: Loaded) -> Verdict | None:
        changed = [name for name, n in loaded.places.items() if n in dict(loaded.sample.changed)]
        if not changed:
            return None
        certain = False
        with suppress(Exception):
            # Some kernels write to an input without saying so, as a batch norm does.
            after = loaded.on_the_cpu()[1]
            changed = [n for n in changed if same(after[loaded.places[n]], loaded.tensors[n]).all()]
            certain = True
        if not changed:
            return None
        failure = Failure("input_changed", f"it changed {changed[0]}")
        return Verdict(Result(loaded.case, "failed", failure), "it changes an input", certain)


def _whole_on_the_cpu(loaded: Loaded) -> list[torch.Tensor]:
    whole = Piece(tuple(range(len(loaded.results)))).call(loaded.case, loaded.tensors)
    return [each.tensor for each in Reference(*whole).outputs]


def _after_error(loaded: Loaded | None, error: Exception) -> Verdict:
    """The error is the oracle's own, unless the CPU refuses the call too."""
    ours = traceback.format_exc()
    if loaded is None or is_out_of_memory(error):
        return Verdict(reason=f"it could not be judged: {shortened(error_text(error), 200)}")
    try:
        _whole_on_the_cpu(loaded)
    except Exception as refusal:
        # The CPU's words would give the index away, and it may be a token.
        rejected = f"the CPU rejects it: {shortened(text := error_text(refusal), 200)}"
        return Verdict(reason=BAD_INDEX if INDEX_ERROR.search(text) else rejected)
    return Verdict(reason="npufuzz failed to judge it", oracle_error=ours)


def real_case(sample: Sample, spot: Spot | None, most: int) -> Case | None:
    """The part of the call around its worst element, if that has at most so many elements."""
    loaded = Loaded(sample)
    shapes = [tuple(each.shape) for each in loaded.results] if spot else []
    splitter = Splitter(loaded.case, loaded.tensors, shapes, loaded.first)
    piece = splitter.piece_around(spot.output, spot.index, most) if spot else Piece(())
    return loaded.with_real_values(piece) if splitter.elements(piece) <= most else None


def _draws(loaded: Loaded) -> bool:
    """Attention is random only with dropout, and is then not checked at all."""
    return loaded.sample.is_random and "attention" not in loaded.case.op


def _is_close(expected: torch.Tensor, got: torch.Tensor) -> bool:
    if (expected.shape, expected.dtype) != (got.shape, got.dtype):
        return False
    eps = torch.finfo(got.dtype).eps if got.is_floating_point() else 0
    pairs = zip(slices_of(got), slices_of(expected), strict=True)
    return all(torch.allclose(a, b, 2 * eps, 0, True) for a, b in pairs)


def _ends(tensors: Sequence[torch.Tensor]) -> list[float]:
    floats = (each for each in tensors if each.is_floating_point() and each.element_size() > 1)
    parts = (part for each in floats if each.numel() for part in slices_of(each))
    return [float(end) for part in parts for end in part.aminmax()]


def _non_finite(loaded: Loaded) -> NonFinite | None:
    """An infinity counts only where it arises, and not where it is asked for, as in a mask."""
    got = loaded.kernel_results[: len(loaded.results)]
    if all(map(math.isfinite, ends := _ends(got))):
        return None
    if any(map(math.isnan, ends)):
        return "NaN"
    numbers = [each for each in loaded.sample.call.leaves() if isinstance(each, float)]
    if not all(map(math.isfinite, (*numbers, *_ends(loaded.operands)))):
        return None
    half = got[0].element_size() == 2 and got[0].numel() <= _MOST_JUDGED
    if half and sum(each.numel() for each in loaded.tensors.values()) <= _MOST_JUDGED:
        wide = Reference(*Piece(()).call(loaded.case, loaded.tensors)).wide
        return "overflow" if all(each.tensor.isfinite().all() for each in wide) else "infinity"
    return "overflow" if got[0].element_size() == 2 else "infinity"
