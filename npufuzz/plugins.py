"""How a vendor adds a target. Call these from an entry point, or from a module for `--import`."""

import importlib
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from npufuzz.common.model.profile import FallbackDetector, Profile
from npufuzz.common.model.runtimes import RUNTIMES
from npufuzz.common.model.target import AUTO

if TYPE_CHECKING:
    from npufuzz.worker.targets.eager.plugin import Configure
    from npufuzz.worker.targets.eager.storage_formats import FormatCast
    from npufuzz.worker.targets.graph.route import Convert


def register_device(
    device_type: str,
    *,
    package: str | None = None,
    profile: Profile | None = None,
    detect_fallback: FallbackDetector | None = None,
    formats: Mapping[str, range] | None = None,
    cast: "FormatCast | None" = None,
    configure: "Configure | None" = None,
) -> None:
    """Describe a torch device type. `package` adds it to torch: we and reproducers import it.

    `detect_fallback` is called after each case with what the process printed during it. It returns
    the name of an op that ran on the host, or None.

    `formats` gives the ranks that each storage format can hold, by names such as `acme.TILED`.
    `cast(tensor, name)` returns the tensor in that format, and the format that it really has.
    `configure(options)` applies `--target-option`s, and returns the settings that change results.
    Reproducers hold the source of these two, and give `configure` the settings that it returned.
    """
    from npufuzz.worker.targets.eager.plugin import DevicePlugin
    from npufuzz.worker.targets.factory import plugin_named
    from npufuzz.worker.targets.plugin import PLUGINS
    from npufuzz_strategies.model.formats import VENDOR_FORMATS, StorageFormat, is_vendor_format

    if not isinstance(known := plugin_named(device_type), DevicePlugin):
        raise ValueError(f"{device_type} is a runtime, and no type of device")
    if isinstance(package, str):
        importlib.import_module(package)
    elif package is not None:
        raise ValueError(f"package takes the name of a module, not {package!r}")
    if bool(formats) != (cast is not None):
        raise ValueError("formats and cast go together")
    for name, ranks in (formats or {}).items():
        if not (is_vendor_format(name) and isinstance(ranks, range) and ranks):
            raise ValueError(f"formats takes {{'acme.TILED': range(2, 5)}}, not {name!r}: {ranks}")
        VENDOR_FORMATS[name] = StorageFormat(-1, ranks, private=True)
    PLUGINS[device_type] = replace(
        known,
        package=package,
        profile=profile,
        detect_fallback=detect_fallback,
        formats=formats or {},
        cast=cast,
        configure=configure,
    )


def register_runtime(
    name: str,
    *,
    convert: "Convert",
    profile: Profile | None = None,
    versions: Mapping[str, str] | None = None,
) -> None:
    """Add a runtime that takes a torch module, as ONNX Runtime and OpenVINO do.

    `convert(module, examples, dynamic, settings)` returns a function from the module's inputs to a
    sequence of its results, all on the CPU. `dynamic` has the axes of each input whose size is left
    open. `settings` has the `--target-option`s, and as `device` the detail of NAME:DETAIL.
    Reproducers hold its source, so it should do its own imports.
    """
    from npufuzz.worker.targets.eager.plugin import is_device_type
    from npufuzz.worker.targets.graph.plugin import vendor_runtime
    from npufuzz.worker.targets.plugin import PLUGINS

    if not re.fullmatch(r"[a-z_][a-z0-9_-]*", name):
        raise ValueError(f"a runtime is named in lowercase letters, digits, _ and -, not {name!r}")
    if name in (*RUNTIMES, AUTO, "inductor", "npu", "sim") or is_device_type(name):
        raise ValueError(f"{name} is the name of another target")
    if not callable(convert):
        raise TypeError(f"convert takes a function, not {convert!r}")
    PLUGINS[name] = vendor_runtime(name, convert, profile or Profile(), versions or {})
