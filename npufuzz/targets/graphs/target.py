"""Run cases as graphs: each graph is built once, and independent cases share one."""

import contextlib
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from npufuzz.errors import CannotExpress
from npufuzz.execution import Output, canonical, gradient_outputs
from npufuzz.targets.graphs.limits import check_expressible
from npufuzz.targets.graphs.program import ModuleBuilder, Program, shown_steps
from npufuzz.targets.graphs.route import Convert, Route, Runnable
from npufuzz.targets.protocol import Job, Observation, RanOnHost, StackError
from npufuzz.targets.request import TargetInfo
from npufuzz.targets.torch_device import TorchDevice
from npufuzz_strategies.building import CPU, views_of
from npufuzz_strategies.case import Case
from npufuzz_strategies.graphs import as_example

_REFUSED = (CannotExpress, RanOnHost, StackError)
_BAKED_IN = ".* might cause the trace to be incorrect"
# Below this, halving a batch that failed costs more than it saves.
_LEAST_TO_HALVE = 5


@dataclass(frozen=True)
class _Run:
    job: Job
    device: TorchDevice
    keeps_strides: bool

    @cached_property
    def program(self) -> Program:
        return Program.of(self.job.case, self.job.expected)

    def placed(self) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor], Observation]:
        """Fresh storages, the tensors that view them, and the formats that were read back."""
        case = self.job.case
        storages, formats = self.device.place(case, self.job.buffers)
        tensors = views_of(case, storages)
        if not self.keeps_strides:
            tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        return storages, tensors, Observation([], {}, formats)


class GraphTarget:
    def __init__(self, route: Route, device: TorchDevice, info: TargetInfo) -> None:
        self._route, self._device, self.info = route, device, info
        self._graphs: OrderedDict[str, Runnable | Exception] = OrderedDict()
        self._batched: dict[int, tuple[Case, Observation]] = {}
        self._refused: set[object] = set()

    def run(
        self,
        case: Case,
        buffers: Mapping[str, torch.Tensor],
        expected: Sequence[Output],
        enter: Callable[[str], None],
        *,
        usual_dirt: bool = True,
        watch: contextlib.AbstractContextManager[object] | None = None,
    ) -> Observation:
        if id(case) in self._batched:
            return self._batched.pop(id(case))[1]
        run = self._checked(Job(case, buffers, expected))
        enter("op")
        try:
            (observed,) = self._feed(self._graph_of(run), [run])
        except _REFUSED:
            self._refused.add(_sort(case))
            raise
        return observed

    def run_together(self, jobs: Sequence[Job], enter: Callable[[str], None]) -> set[int]:
        self._batched.clear()
        programs: dict[str, list[_Run]] = {}
        for job in jobs if self._route.batches else ():
            plain = all(step.variant == "functional" for step in job.case.steps)
            if plain or self._route.leaves_torch:
                with contextlib.suppress(CannotExpress):
                    run = self._checked(job)
                    programs.setdefault(run.program.key, []).append(run)
        # A compiler treats all of a graph's shapes in one way.
        together = [list(programs.values())]
        if not self._route.leaves_torch:
            together = [[r for r in together[0] if r[0].program.dynamic == d] for d in (0, 1)]
        for batch in together:
            self._run_batch(batch, enter)
        return set(self._batched)

    def _run_batch(
        self, programs: list[list[_Run]], enter: Callable[[str], None], *, screened: bool = False
    ) -> None:
        """Whatever this leaves out runs alone when its turn comes."""
        programs = [runs for runs in programs if _sort(runs[0].job.case) not in self._refused]
        if len(programs) < 2:
            return
        enter("batch")
        try:
            graph = self._build([runs[0] for runs in programs])
            for turn in range(max(map(len, programs))):
                fed = [runs[min(turn, len(runs) - 1)] for runs in programs]
                for run, observed in zip(fed, self._feed(graph, fed), strict=True):
                    self._batched[id(run.job.case)] = run.job.case, replace(observed, batched=True)
        except _REFUSED:
            taken = programs if screened else [runs for runs in programs if self._screen(runs[0])]
            if len(taken) < len(programs):
                self._run_batch(taken, enter, screened=True)
            elif len(programs) >= _LEAST_TO_HALVE:
                self._run_batch(programs[: len(programs) // 2], enter, screened=True)
                self._run_batch(programs[len(programs) // 2 :], enter, screened=True)
        finally:
            if self._route.graphs_kept == 1:
                self._graphs.clear()

    def _screen(self, run: _Run) -> bool:
        try:
            if self._route.screen is not None:
                self._build([run], self._route.screen)
        except _REFUSED as error:
            self._graphs[run.program.key] = error
            return False
        return True

    def _checked(self, job: Job) -> _Run:
        check_expressible(job, self.info, self._route)
        return _Run(job, self._device, not self._route.leaves_torch)

    def _graph_of(self, run: _Run) -> Runnable:
        if (key := run.program.key) not in self._graphs:
            try:
                self._graphs[key] = self._build([run])
            except _REFUSED as error:
                self._graphs[key] = error
        self._graphs.move_to_end(key)
        while len(self._graphs) > self._route.graphs_kept:
            self._graphs.popitem(last=False)
        if isinstance(graph := self._graphs[key], Exception):
            raise graph.with_traceback(None)
        return graph

    def _build(self, runs: Sequence[_Run], convert: Convert | None = None) -> Runnable:
        route = self._route
        builder = ModuleBuilder(self._device.device, writes_inputs=not route.leaves_torch)
        examples, dynamic = [], []
        for run in runs:
            _, tensors, _ = run.placed()
            builder.add(case := run.job.case, tensors)
            for name in run.program.inputs:
                dynamic.append(case.tensors[name].dynamic)
                examples.append(as_example(tensors[name], dynamic[-1]))
        try:
            model = builder.module()
            if any(dynamic):
                model(*(example.clone() for example in examples))
        except Exception:
            raise CannotExpress("it is no valid graph at the size that is compiled for") from None
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("ignore")
            warnings.filterwarnings("always", _BAKED_IN, module="npufuzz")
            try:
                graph: Runnable = (convert or route.convert)(
                    model, tuple(examples), dynamic, route.settings
                )
            except Exception as error:
                raise self._verdict(error, taken=False) from None
        if warned:
            raise CannotExpress("the tracer warns that its graph may hold for one input only")
        return graph

    def _verdict(self, error: Exception, *, taken: bool) -> Exception:
        if isinstance(error, RanOnHost):
            return error
        return self._route.refusals.verdict(error, taken=taken)

    def _feed(self, graph: Runnable, runs: Sequence[_Run]) -> list[Observation]:
        placed = [run.placed() for run in runs]
        pairs = list(zip(runs, placed, strict=True))
        fed = [tensors[name] for run, (_, tensors, _) in pairs for name in run.program.inputs]
        try:
            results = list(graph(*fed))
            observations = []
            for run, (storages, tensors, observed) in pairs:
                outputs = _outputs(run.job, tensors, results, last=run is runs[-1])
                kept = {} if self._route.leaves_torch else storages
                buffers = {name: storage.to(CPU) for name, storage in kept.items()}
                observations.append(replace(observed, outputs=outputs, buffers=buffers))
        except Exception as error:
            raise self._verdict(error, taken=True) from None
        return observations

    def stop_following_up(self) -> None:
        self._device.stop_following_up()

    def healthy(self) -> bool:
        return self._device.healthy()

    def fallback(self, printed: str) -> str | None:
        return self._device.fallback(printed)


def _sort(case: Case) -> object:
    """Cases of one sort are mostly refused together, and one refusal fails a whole batch."""
    calls = tuple((step.op, step.variant, *step.kwargs) for step in case.steps)
    return calls, frozenset(
        (t.dtype, bool(t.elements), bool(t.shape)) for t in case.inputs.values()
    )


def _outputs(
    job: Job, tensors: Mapping[str, torch.Tensor], results: list[torch.Tensor], *, last: bool
) -> list[Output]:
    """Take a case's share off the results. The CPU's stand in for those that stay in the graph."""
    case, outputs = job.case, []
    shown = shown_steps(case)
    for index, step in enumerate(case.steps):
        own = [each for each in job.expected if each.step == index and each.gradient_of is None]
        if index not in shown:
            outputs += own
            continue
        count = len(results) if last and index == shown[-1] else len(own)
        taken, results[:count] = canonical(step, results[:count]), []
        outputs += [Output(index, n, each.detach().to(CPU)) for n, each in enumerate(taken)]
        gradients = gradient_outputs(case, index, taken, tensors)
        outputs += [replace(each, tensor=each.tensor.to(CPU)) for each in gradients]
    return outputs
