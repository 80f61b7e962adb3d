"""From the text of a flag, or of a key in the settings file, to its value."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from npufuzz.common.model.errors import UsageError, unknown_name
from npufuzz.common.model.runtimes import full_name
from npufuzz.common.model.target import AUTO, TargetRequest, card_numbers

if TYPE_CHECKING:
    from npufuzz.parent.engine.options import Selection
    from npufuzz.parent.pool.startup import Hardware
_BYTES = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}
_TAKE_A_DEVICE = (("compile", "paddle", "mindspore", "flaggems", "backendbench"),)
_TAKE_OTHER_OPTIONS = (
    ("npu", "sim"),
    ("onnxruntime", "onnxruntime-legacy", "openvino"),
    ("compile",),
    ("triton", "flaggems", "backendbench"),
)
_DTYPE_ALIASES = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "bfloat16"}


Names = list[str] | None


def seconds(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    parts = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([smh]?)", text.strip().lower())
    if parts is None or float(parts[1]) == 0:
        raise UsageError(
            f"{flag} takes a time above zero, such as 90, 90s, 10m or 2h, not {text!r}"
        )
    return float(parts[1]) * _SECONDS[parts[2]]


def start_seconds(text: str | None) -> float:
    from npufuzz.common.protocol.api import DEFAULT_START_TIMEOUT

    return seconds("--start-timeout", text) or DEFAULT_START_TIMEOUT


def size_in_bytes(flag: str, text: str | None) -> int | None:
    if text is None:
        return None
    parts = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([kmg])(i?b)?", text.strip().lower())
    if parts is None or (size := int(float(parts[1]) * _BYTES[parts[2]])) == 0:
        raise UsageError(f"{flag} takes a size above zero, such as 512M or 2G, not {text!r}")
    return size


def shard_of(text: str | None) -> tuple[int, int] | None:
    """Its number from 0, and how many there are."""
    if text is None:
        return None
    parts = re.fullmatch(r"(\d+) */ *(\d+)", text.strip())
    if parts is None or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/4, not {text!r}")
    return int(parts[1]) - 1, int(parts[2])


def hardware(workers: int | None, devices: str | None, cluster: str | None = None) -> "Hardware":
    from npufuzz.parent.pool.startup import ALL, Hardware

    if cluster is not None and devices is not None:
        raise UsageError("choose one of --devices and --cluster, whose workers offer their own")
    if cluster is not None and workers is not None:
        raise UsageError("--workers does not go with --cluster: it has a worker for each resource")
    if devices is None:
        return Hardware(workers=workers, cluster=cluster)
    cards = ALL if devices.strip().lower() == ALL else card_numbers("--devices", devices)
    if not cards:
        raise UsageError("--devices names no card")
    return Hardware(workers=workers, devices=cards)


def items(given: Names) -> tuple[str, ...]:
    """A repeated option's values. People also type them with commas."""
    return tuple(dict.fromkeys(item.strip() for text in given or () for item in text.split(",")))


def known_names(what: str, given: Iterable[str], known: Collection[str]) -> tuple[str, ...]:
    spellings = {name.lower(): name for name in known}
    for name in given:
        if name.lower() not in spellings:
            raise unknown_name(what, name, known)
    return tuple(dict.fromkeys(spellings[name.lower()] for name in given))


def selection(ops: Names, excluded: Names, dtypes: Names, formats: Names) -> "Selection":
    from npufuzz.parent.engine.options import Selection
    from npufuzz_strategies.model.dtypes import DTYPES
    from npufuzz_strategies.model.formats import FORMATS, is_vendor_format

    by_id = {str(storage.id): name for name, storage in FORMATS.items()}
    spelt = [_DTYPE_ALIASES.get(name, name.removeprefix("torch.")) for name in items(dtypes)]
    named = [by_id.get(name, name) for name in items(formats)]
    return Selection(
        ops=items(ops),
        excluded=items(excluded),
        dtypes=known_names("dtype", spelt, DTYPES),
        formats=known_names("format", named, [*FORMATS, *filter(is_vendor_format, named)]),
    )


def failing_kinds(fail_on: Names) -> tuple[str, ...]:
    from npufuzz.common.model.results import KINDS

    return known_names("kind", items(fail_on), ("major", "minor", *KINDS))


def _takers(key: str, names: list[str]) -> tuple[list[str], str]:
    """The targets that TARGET.KEY names, or else those that are likeliest to take the key."""
    scope, _, rest = key.rpartition(".")
    if named := [
        name for name in names if full_name(scope) == name or scope == name.partition(":")[0]
    ]:
        return named, rest
    likely = _TAKE_A_DEVICE if key == "device" else _TAKE_OTHER_OPTIONS
    groups = ([name for name in names if name.partition(":")[0] in kinds] for kinds in likely)
    return next(filter(None, groups), names), key


def target_requests(
    targets: Names, options: Names, faults: Names, imports: Names
) -> list[TargetRequest]:
    names = [*dict.fromkeys(map(full_name, items(targets)))] or ["sim" if faults else AUTO]
    settings: dict[str, dict[str, str]] = {name: {} for name in names}
    for option in options or ():
        key, separator, value = option.partition("=")
        if not separator:
            raise UsageError(f"--target-option takes KEY=VALUE, not {option!r}")
        takers, key = _takers(key.strip(), names)
        for name in takers:
            settings[name][key] = value.strip()
    requests = [
        TargetRequest(name=name, options=settings[name], imports=tuple(imports or ()))
        for name in names
    ]
    if faults and not any(each.torch_device.partition(":")[0] == "sim" for each in requests):
        raise UsageError("--fault plants faults in the simulated NPU, so it needs --target sim")
    return [
        replace(each, faults=items(faults)) if each.torch_device == "sim" else each
        for each in requests
    ]
