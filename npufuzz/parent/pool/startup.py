"""Start a target's workers: on its one device, on several cards, or on a cluster."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TypeAlias

from npufuzz.common.model.errors import NoAccelerator, NoSuchCard, UsageError
from npufuzz.common.model.target import TargetRequest
from npufuzz.common.protocol.api import WorkerSettings
from npufuzz.parent.pool.local import LocalWorker
from npufuzz.parent.pool.worker import CardLost, Worker

_MOST_DEFAULT_WORKERS = 4
_CARDS_TO_ASK = 4
ALL = "all"

StartedWorkers: TypeAlias = tuple[Sequence[Worker], dict[str, str]]
"""The workers, and the cards that were set aside, each with the reason."""


@dataclass(frozen=True, kw_only=True)
class Hardware:
    workers: int | None = None
    """For each card."""
    devices: Sequence[int] | str = ()
    cluster: str | None = None

    def check(self, target: TargetRequest) -> None:
        if self.devices and not target.has_cards:
            raise UsageError(f"--devices is for the cards of a torch device, not for {target.name}")
        if (self.devices or self.cluster) and ":" in target.torch_device:
            flag = "--devices" if self.devices else "--cluster"
            raise UsageError(
                f"{flag} chooses the cards, so leave the number off {target.torch_device}"
            )


def start_workers(
    settings: WorkerSettings,
    hardware: Hardware,
    should_stop: Callable[[], bool],
    exits: ExitStack,
    on_stage: Callable[[str], None],
) -> StartedWorkers:
    def launched(card: int | None) -> LocalWorker:
        target = settings.target if card is None else replace(settings.target, card=card)
        worker = LocalWorker(replace(settings, target=target), should_stop, on_stage)
        exits.callback(worker.close)
        worker.launch()
        return worker

    if hardware.cluster is not None:
        from npufuzz.parent.pool.cluster import connect

        on_stage(f"starting on the cluster {hardware.cluster}")
        try:
            return connect(hardware.cluster, settings, should_stop, exits), {}
        finally:
            on_stage("")
    if hardware.devices:
        return _on_cards(hardware, launched)
    # One for a card, which others may share.
    usual = min(os.cpu_count() or 1, _MOST_DEFAULT_WORKERS) if settings.target.on_host else 1
    return [launched(None) for _ in range(hardware.workers or usual)], {}


def _on_cards(hardware: Hardware, launched: Callable[[int], LocalWorker]) -> StartedWorkers:
    named = None if isinstance(hardware.devices, str) else hardware.devices
    firsts = {card: launched(card) for card in named or ()}
    leader = _first_to_start(named or range(_CARDS_TO_ASK), firsts, launched)
    info = leader.ready().target
    if named and max(named) >= info.cards:
        raise UsageError(f"there is no {info.device_name}:{max(named)}: it has {info.cards} cards")
    firsts |= {card: launched(card) for card in named or range(info.cards) if card not in firsts}
    workers, set_aside = [], {}
    for card, worker in firsts.items():
        name = f"{info.device_name}:{card}"
        try:
            chip = (leader.ready() if worker is leader else worker.started_at_last()).target.device
            if chip != info.device:
                raise CardLost(f"it is {chip}, not {info.device}, and needs a run of its own")
        except CardLost as error:
            worker.stop()
            set_aside[name] = str(error)
            continue
        for each in (worker, *(launched(card) for _ in range((hardware.workers or 1) - 1))):
            each.card = name
            workers.append(each)
    return workers, set_aside


def _first_to_start(
    cards: Sequence[int], firsts: dict[int, LocalWorker], launched: Callable[[int], LocalWorker]
) -> LocalWorker:
    """If none does, the fault is more likely the options' than the cards'."""
    errors: list[UsageError] = []
    for card in cards:
        worker = firsts[card] = firsts.get(card) or launched(card)
        try:
            worker.ready()
        except UsageError as error:
            errors.append(error)
            if isinstance(error, NoSuchCard | NoAccelerator):
                break
        else:
            return worker
    raise errors[0]
