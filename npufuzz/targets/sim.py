"""The software NPU, driven through the same adapter as a real one."""

import json
import sys
from dataclasses import replace

from npufuzz import sim
from npufuzz.errors import UsageError, unknown_name
from npufuzz.targets import ascend
from npufuzz.targets.request import TargetRequest
from npufuzz.targets.torch_device import TorchDevice

_OWN_OPTIONS = ("chip", "fallback", "start_delay", "compile_delay", "copy_delay", "sync_delay")


def open_sim(request: TargetRequest, faults: list[str]) -> TorchDevice:
    """Open the device that `install` registered."""
    options = dict(request.options)
    adapter_options = {key: value for key, value in options.items() if key in ascend.OPTIONS}
    target = ascend.open_ascend("npu", adapter_options)
    delay = float(options.get("compile_delay", 0))
    target.info = replace(
        target.info,
        name=request.name,
        key="sim",
        settings={**target.info.settings, **_own(options)},
        simulated=True,
        faults=tuple(faults),
        plantable={name: fault.summary for name, fault in sim.FAULTS.items()},
        profile=replace(
            target.info.profile,
            compiles=target.info.profile.compiles if delay else "nothing",
            casts_to_float64=True,
            case_timeout=2,
            first_call_timeout=10 * delay,
            dear_copies=any(float(options.get(key, 0)) for key in ("copy_delay", "sync_delay")),
        ),
    )
    return target


def install(request: TargetRequest) -> list[str]:
    """Register the device, and return the names of the faults that were planted."""
    if request.name != "sim":
        raise UsageError(f"bad target {request.name!r}: sim takes no detail")
    for option in request.options:
        if option not in (known := (*_OWN_OPTIONS, *ascend.OPTIONS)):
            raise unknown_name("option for sim", option, known)
    return sim.install(request.faults, _own(dict(request.options)))


def _own(options: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if key in _OWN_OPTIONS}


def _launch(encoded_request: str, script: str, *args: str) -> None:
    """The process behind `npufuzz sim`."""
    from npufuzz.targets.opening import import_modules

    request = TargetRequest(**json.loads(encoded_request))
    try:
        faults = install(request)
        import_modules(request.imports)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    planted = f"planted faults: {', '.join(faults)}" if faults else "no planted faults"
    print(f"npufuzz: `npu` is a simulated device, with {planted}", file=sys.stderr)
    sim.run_script(script, args)


if __name__ == "__main__":
    _launch(*sys.argv[1:])
