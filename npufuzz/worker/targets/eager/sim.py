"""The software NPU, driven through the same adapter as a real one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from npufuzz import sim
from npufuzz.common.model.errors import NoSuchCard, UsageError, unknown_name
from npufuzz.common.model.target import TargetRequest, card_numbers
from npufuzz.sim import direct
from npufuzz.worker.targets.eager import ascend
from npufuzz.worker.targets.eager.plugin import DevicePlugin, device_plugin
from npufuzz.worker.targets.eager.torch_device import TorchDevice
from npufuzz.worker.targets.eager.transfers import Transfers

_OWN_OPTIONS: tuple[str, ...] = (
    "chip",
    "fallback",
    "start_delay",
    "compile_delay",
    "copy_delay",
    "sync_delay",
)
_OWN_OPTIONS += ("base_format_only", "float64_casts")
_CARD_OPTIONS = ("cards", "dead_cards", "faulty_cards")
_CARDS = 8
INSTALLED: list[TargetRequest] = []
"""How it was installed in this process, if it was."""


class _DirectTransfers(Transfers):
    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        return direct.to_device(tensor)

    def fetch(self, tensor: torch.Tensor) -> torch.Tensor:
        # A pending conjugation or negation is carried out by kernels, which are under test.
        if tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
            return super().fetch(tensor)
        return direct.to_host(tensor)

    def leave_in_freed_memory(self, tensors: Sequence[torch.Tensor]) -> None:
        direct.leave_in_freed_memory(tensors)


class Sim(DevicePlugin):
    def prepare(self, request: TargetRequest) -> None:
        """First, so that an imported module can plant faults of its own in it."""
        install(request)

    def open(self, request: TargetRequest) -> TorchDevice:
        options = request.options
        for_npu = {key: value for key, value in options.items() if key in ascend.OPTIONS}
        target = device_plugin("npu").open(TargetRequest(name="npu", options=for_npu))
        delay = float(options.get("compile_delay", 0))
        target.info = replace(
            target.info,
            name=request.name,
            key="sim",
            settings={**target.info.settings, **_own(options)},
            simulated=True,
            cards=_card_count(request),
            faults=tuple(sim.faults_named(request.faults)),
            plantable={name: fault.summary for name, fault in sim.FAULTS.items()},
            profile=replace(
                target.info.profile,
                compiles=target.info.profile.compiles if delay else "nothing",
                compiled_ops=target.info.profile.compiled_ops if delay else (),
                casts_to_float64=options.get("float64_casts", "true") == "true",
                case_timeout=2,
                first_call_timeout=10 * delay,
                dear_copies=any(float(options.get(key, 0)) for key in ("copy_delay", "sync_delay")),
            ),
        )
        transfers = _DirectTransfers(target.device)
        target.short_cut = lambda: transfers if direct.is_unobserved() else None
        return target


def install(request: TargetRequest) -> list[str]:
    """Register the device, and return the names of the faults that were planted."""
    if request.name != "sim":
        raise UsageError(f"bad target {request.name!r}: sim takes no detail")
    for option in request.options:
        if option not in (known := (*_OWN_OPTIONS, *_CARD_OPTIONS, *ascend.OPTIONS)):
            raise unknown_name("option for sim", option, known)
    card, options = request.card or 0, request.options
    if card >= (count := _card_count(request)):
        raise NoSuchCard(f"there is no sim:{card}: the simulated machine has {count}")
    if card in card_numbers("dead_cards", options.get("dead_cards", "")):
        raise RuntimeError(f"aclrtSetDevice({card}) failed, error code is 507033")
    faulty = card in card_numbers("faulty_cards", options.get("faulty_cards", str(card)))
    sim.install(request.faults if faulty else (), _own(options))
    INSTALLED[:] = [request]
    return sim.faults_named(request.faults)


def _card_count(request: TargetRequest) -> int:
    if not (text := request.options.get("cards", str(_CARDS))).isdecimal():
        raise UsageError(f"option cards needs a whole number, not {text!r}")
    return int(text)


def _own(options: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if key in _OWN_OPTIONS}


run_script = sim.run_script
