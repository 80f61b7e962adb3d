"""Answer the parent's calls, one at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import torch.backends.opt_einsum

from npufuzz.common.edits.repeats import repeated
from npufuzz.common.edits.roles import Roles
from npufuzz.common.edits.triggers import avoid_triggers
from npufuzz.common.model.audit import Sample, Verdict
from npufuzz.common.model.captured_calls import Call, Prepared
from npufuzz.common.model.entry_points import load_target
from npufuzz.common.model.results import Result, Spot
from npufuzz.common.model.rows import BadRow, Row
from npufuzz.common.protocol.api import Ready, RunOptions, WorkerApi, WorkerSettings
from npufuzz.common.protocol.batch import Batch, BatchReport
from npufuzz.common.protocol.error_map import ErrorMap
from npufuzz.common.protocol.progress import Progress
from npufuzz.common.stored.ledger import entry_text
from npufuzz.common.stored.records import Record
from npufuzz.worker.audit.checker import Checker, real_case
from npufuzz.worker.builders.captures.neighbours import Neighbours
from npufuzz.worker.builders.captures.prepare import prepare
from npufuzz.worker.builders.kernel_calls import kernel_calls_of
from npufuzz.worker.builders.repair import oversized_result
from npufuzz.worker.builders.repeats import with_repeats
from npufuzz.worker.builders.subchains import subchains_of
from npufuzz.worker.builders.tables.cases import case_of, checked
from npufuzz.worker.drawing import stream_of
from npufuzz.worker.execution.kernel_hooks import AfterEachKernel, BeforeEachKernel, kernel_name
from npufuzz.worker.execution.target import Target
from npufuzz.worker.executor.deadlines import Deadlines
from npufuzz.worker.executor.executor import Executor
from npufuzz.worker.executor.health import REFERENCE_TIMEOUT_S, Health
from npufuzz.worker.executor.huge import HugeRunner
from npufuzz.worker.executor.lifecycles import LifecycleRunner
from npufuzz.worker.executor.monitors import Abandoned
from npufuzz.worker.executor.runner import Runner
from npufuzz.worker.op_metadata import describe_lifecycles, describe_ops
from npufuzz.worker.oracle.drift import error_of, fingerprint_of
from npufuzz.worker.oracle.reference import Reference
from npufuzz.worker.reproducers.script import reproducer
from npufuzz.worker.reproducers.unittest_script import unit_test
from npufuzz.worker.targets.eager.memory_budget import limit_memory
from npufuzz.worker.targets.factory import open_target, reopen_target
from npufuzz_strategies.generate.schemas import schema_of
from npufuzz_strategies.generate.streams import Drawn
from npufuzz_strategies.model.case import Case, CaseKind
from npufuzz_strategies.model.lifecycles.tables import TORCH
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.spec.search_space import SearchSpace

_NICENESS_IN_AN_AUDIT = 10


def _set_up_the_reference() -> None:
    # Hosts have hundreds of cores, and other tenants.
    torch.set_num_threads(1)
    # The reference must be safe and quick. oneDNN compiles each new shape, and can read and
    # write out of bounds in a convolution whose taps all fall in the padding.
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    # Its Winograd convolutions are less accurate than a reference should be.
    torch.backends.nnpack.set_flags(False)
    # Where this package happens to be installed, `einsum` fails on empty operands.
    torch.backends.opt_einsum.enabled = False


class Server(WorkerApi):
    def __init__(self, settings: WorkerSettings, progress: Progress, log: Path) -> None:
        _set_up_the_reference()
        target = open_target(settings.target, progress.note_stage)
        self._info, self._settings, self._progress = target.info, settings, progress
        limit_memory(self._info.device_type, settings.memory_budget, settings.huge_memory)
        torch.autograd.set_multithreading_enabled(False)
        self.health = Health(target, progress, log, self.kernels_of)
        self._executor, self._lifecycles, self._runners = self._runners_on(target)
        tolerances = [each for each in settings.tolerances if each.holds_on(self._info.key)]
        alive = partial(progress.enter, "reference", REFERENCE_TIMEOUT_S)
        self._checker = Checker(self._info.profile, tolerances, alive)
        ops = describe_ops() | describe_lifecycles(self._info.runtime or TORCH)
        # The kernel that was asked for is registered last.
        self.ready = Ready(self._info, ops, [*catalogue()][-1] if settings.target.kernel else None)

    def _runners_on(
        self, target: Target
    ) -> tuple[Executor, LifecycleRunner, dict[CaseKind, Runner]]:
        settings, progress = self._settings, self._progress
        deadlines = Deadlines(
            target.info, settings.case_timeout, progress.first_calls, settings.seconds_per_element
        )
        executor = Executor(target, settings, progress, self.health, deadlines)
        lifecycles = LifecycleRunner(target, progress, self.health, deadlines)
        calls = HugeRunner(executor, target, settings, progress, self.health)
        return executor, lifecycles, {"calls": calls, "lifecycle": lifecycles}

    @contextmanager
    def _switched(self, options: Mapping[str, str]) -> Iterator[dict[CaseKind, Runner]]:
        """Settings change the profile too, so the target is opened again with them."""
        if not options:
            yield self._runners
            return
        request, own = self._settings.target, self._info.settings
        try:
            yield self._runners_on(reopen_target(request, options))[-1]
        finally:
            # Only a new process has the device's default for a setting that we had left alone.
            self.health.poisoned |= not options.keys() <= own.keys()
            if not self.health.poisoned:
                reopen_target(request, {key: own[key] for key in options})

    def answer(self, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
        self._progress.enter("reference", REFERENCE_TIMEOUT_S)
        return getattr(self, name)(*args, **kwargs)

    def run(self, cases: Sequence[Case], options: RunOptions) -> dict[int, Result]:
        with self._switched(dict(options.switched)) as runners:
            return dict(runners[cases[0].kind].run(cases, options, lambda _: False))

    def run_batch(self, batch: Batch) -> BatchReport:
        report = BatchReport()
        self._executor.compiling_s, self._executor.space = 0, batch.space
        # One kind of work at a time is quicker than one case at a time.
        originals = list(self._draw(batch))
        drawn = list(self._around_known_failures(batch, originals))
        self._progress.note_cases(cases := [each.case for each in drawn])
        try:
            results = self._results(batch, cases)
        except Abandoned as abandoned:
            return BatchReport(again=batch.singly(abandoned.suspect))
        last = None
        for position, result in results.items():
            case, config, _ = drawn[position]
            if result.oracle_error and case is originals[position].case:
                report.oracle_error = f"{result.oracle_error}while judging {case!r:.2000}"
            if batch.logged:
                needed = result.case.step.repeats if result.failure else 0
                report.entries[position] = entry_text(repeated(case, needed), result)
            report.add(replace(result, position=position) if result.failure else result)
            # A graph that is refused is refused for all its values.
            again = config is last and batch.space.graphs and not result.ran
            if config and result.outcome != "invalid" and not (result.rejected or again):
                report.requirements[config.requirements, result.ran] += 1
            last = config
        report.compiling_s = self._executor.compiling_s
        return report

    def _draw(self, batch: Batch) -> Iterator[Drawn]:
        stream = with_repeats(stream_of(batch, self._lifecycles.target), batch, self._info)
        for position in range(batch.count):
            self._progress.begin_case(position)
            yield next(stream)

    def _around_known_failures(self, batch: Batch, originals: Iterable[Drawn]) -> Iterator[Drawn]:
        for position, drawn in enumerate(originals):
            self._progress.begin_case(position)
            turn = batch.index + position // batch.space.value_sets
            case = avoid_triggers(drawn.case, batch.avoid, turn)
            yield drawn if case is drawn.case else Drawn(self.repair(case), drawn.config)

    def _results(self, batch: Batch, cases: list[Case]) -> dict[int, Result]:
        results, wrong_graph = {}, None
        # Sharing a graph is what makes compiling affordable, so `--no-batch` leaves it on.
        together = batch.batched and (self._settings.batched or batch.space.graphs)
        options = RunOptions(together=together, measured=batch.logged, resolved=batch.resolved)
        runner = self._runners[cases[0].kind]

        def skip(case: Case) -> bool:
            return case.steps is wrong_graph

        for position, result in runner.run(cases, options, skip):
            results[position] = result
            # Judging is slow, and more values would add nothing to a graph that is plainly wrong.
            if batch.space.graphs and result.failure and result.failure.severity == "major":
                wrong_graph = cases[position].steps
        kinds = {result.failure.kind for result in results.values() if result.failure}
        # A queue may only seem to hang, when many of its kernels have to be loaded.
        if (suspect := batch.suspect) and suspect.failure.kind != "hang":
            position, failure = suspect
            if position in results and not kinds & {"crash", "error"}:
                results[position] = Result(results[position].case, "failed", failure)
        return results

    def kernel_calls(self, case: Case, ops: frozenset[str], *, on_target: bool) -> list[Case]:
        def trace(note: Callable[[str, dict[str, Any]], None]) -> None:
            runner, watch = self._runners[case.kind], BeforeEachKernel(note, self._info.device_type)
            if not (on_target and runner.trace_on_target(case, watch)):
                runner.trace_on_cpu(case, BeforeEachKernel(note, "cpu"))

        return kernel_calls_of(case, ops, trace)

    def passes_without(self, case: Case, kernels: frozenset[str]) -> bool:
        if not self._info.capabilities.torch_kernels:
            return False
        called: set[str] = set()
        watch = BeforeEachKernel(
            lambda name, _: called.add(kernel_name(name)), self._info.device_type, kernels
        )
        return self._runners[case.kind].passes_watched(case, watch) and bool(called & kernels)

    def culprit(self, case: Case) -> str:
        called: list[str] = []
        watch = BeforeEachKernel(lambda n, _: called.append(kernel_name(n)), self._info.device_type)
        # If it passes merely for being watched, any stand-in would seem to mend it.
        if self._runners[case.kind].passes_watched(case, watch):
            return ""
        kernels = [each for each in dict.fromkeys(reversed(called)) if "empty" not in each]
        mending = (each for each in kernels if self.passes_without(case, frozenset([each])))
        return next(mending, "")

    def error_map(self, case: Case) -> ErrorMap | None:
        return self._executor.error_map(case)

    def roles(self, op: str) -> Roles:
        return Roles(self.ready.ops[op], schema_of(op))

    def cases_of(self, batch: Batch) -> list[Case]:
        return [each.case for each in self._around_known_failures(batch, self._draw(batch))]

    def subchains(self, case: Case) -> list[Case]:
        return subchains_of(case)

    def kernels_of(self, case: Case) -> frozenset[str]:
        """On the CPU. A device mostly calls the same."""
        names: set[str] = set()
        self._runners[case.kind].rehearse(case, AfterEachKernel(lambda name, *_: names.add(name)))
        return frozenset(names)

    def repair(self, case: Case) -> Case:
        return self._runners[case.kind].repair(case)

    def oversized_result(self, case: Case, limit: int) -> int | None:
        return oversized_result(case, limit)

    def cpu_error(self, case: Case, fingerprint: int) -> float | None:
        reference = Reference(case)
        same = fingerprint_of(reference.outputs) == fingerprint
        return error_of(reference, reference.outputs) if same else None

    def case_of_row(self, content: Row | Case) -> Case | str:
        try:
            return case_of(content) if isinstance(content, Row) else checked(content)
        except BadRow as error:
            return str(error)

    def cases_of_calls(
        self, calls: Sequence[Call], space: SearchSpace, most: int
    ) -> list[Prepared]:
        return [prepare(call, self.roles, space, most) for call in calls]

    def neighbours(self, captured: Case, batch: Batch) -> tuple[Case, ...]:
        near = Neighbours(
            captured, self.roles(batch.op), batch.space, batch.unsupported, batch.random()
        )
        return tuple(islice(near, batch.count))

    def verdict(self, sample: Sample) -> Verdict:
        # Where cores are few, the audited script goes first.
        os.nice(max(_NICENESS_IN_AN_AUDIT - os.nice(0), 0))
        return self._checker.verdict(sample)

    def real_case(self, sample: Sample, spot: Spot | None, most: int) -> Case | None:
        return real_case(sample, spot, most)

    def load_plugin(self, target: str) -> None:
        load_target(target.partition(":")[0])

    def script(self, case: Case, case_id: str, record: Record, *, unittest: bool = False) -> str:
        return (unit_test if unittest else reproducer)(case, case_id, record)
