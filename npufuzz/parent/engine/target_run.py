"""Open one target for its turn in a run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeAlias

from npufuzz.common.edits.roles import Roles
from npufuzz.common.model.errors import NoAccelerator
from npufuzz.common.model.op_info import OpInfo
from npufuzz.common.model.target import TargetInfo
from npufuzz.common.protocol.api import WorkerApi, WorkerSettings
from npufuzz.parent.engine.context import RunContext
from npufuzz.parent.engine.findings import Findings
from npufuzz.parent.engine.lost_cards import LostCards
from npufuzz.parent.engine.recorded import restored_options, restored_text
from npufuzz.parent.pool.local import cpu_worker
from npufuzz.parent.pool.pool import Pool
from npufuzz.parent.pool.startup import Hardware, start_workers
from npufuzz.parent.pool.worker import Worker
from npufuzz.parent.summary.events import Activity
from npufuzz.parent.summary.run import TargetSummary

Recorded: TypeAlias = Callable[[TargetInfo], Mapping[str, str]]
"""The settings with which a whole run's cases once ran on a target."""


class Catalogue(dict[str, OpInfo]):
    """The ops that the workers know. What a shrinker needs of one is asked for at its first use."""

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool.worker.ready().ops)
        self.roles = cache(lambda op: pool.worker.query(WorkerApi.roles, op))

    def roles_if_known(self, op: str) -> Roles | None:
        return self.roles(op) if op in self else None


@dataclass(frozen=True, kw_only=True)
class TargetRun:
    """The parts of a target's turn. Each has one job, and this only holds them."""

    run: RunContext
    settings: WorkerSettings
    given: Mapping[str, str]
    """The target options that the user gave. The settings may also have restored ones."""
    info: TargetInfo
    summary: TargetSummary
    ops: Catalogue
    pool: Pool
    lost_cards: LostCards
    findings: Findings
    cpu_probe: Callable[[], Worker]
    """A spare process on the CPU, which starts only if it is used."""


@contextmanager
def opened(
    run: RunContext, settings: WorkerSettings, hardware: Hardware, recorded: Recorded | None = None
) -> Iterator[TargetRun]:
    with ExitStack() as exits:
        run.emit(Activity("starting"))
        try:
            target = _start(run, settings, hardware, exits)
        except NoAccelerator:
            exits.close()
            run.note("no accelerator was found, so the target is sim, a simulated NPU")
            settings = replace(settings, target=replace(settings.target, name="sim"))
            target = _start(run, settings, hardware, exits)
        given = settings.target.options
        if recorded and (more := restored_options(recorded(target.info), target.info, given)):
            exits.close()
            run.note(f"{target.info.name} runs as recorded, with {restored_text(more)}")
            settings = replace(settings, target=replace(settings.target, options={**given, **more}))
            target = replace(_start(run, settings, hardware, exits), given=given)
        yield target


def _start(
    run: RunContext, settings: WorkerSettings, hardware: Hardware, exits: ExitStack
) -> TargetRun:
    workers, set_aside = start_workers(
        settings, hardware, run.clock.should_stop, exits, run.starting
    )
    pool = Pool(workers)
    info = pool.worker.ready().target
    summary = TargetSummary(
        settings.target, info, set_aside=set_aside, elsewhere=hardware.cluster is not None
    )
    probe = partial(cpu_worker, (), run.clock.should_stop, run.starting, settings.start_timeout)
    return TargetRun(
        run=run,
        settings=settings,
        given=settings.target.options,
        info=info,
        summary=summary,
        ops=Catalogue(pool),
        pool=pool,
        lost_cards=LostCards(run, summary, pool),
        findings=Findings(run, summary),
        cpu_probe=cache(lambda: exits.enter_context(probe())),
    )
