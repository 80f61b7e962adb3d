"""Targets for kernels that are written in Python: Triton's interpreter, and libraries of them."""

import importlib
import importlib.metadata
import multiprocessing
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from npufuzz.common.model.errors import CannotExpress, UsageError, unknown_name
from npufuzz.common.model.op_info import TRANSFER
from npufuzz.common.model.profile import Profile
from npufuzz.common.model.runtimes import key_of
from npufuzz.common.model.target import TargetRequest
from npufuzz.common.stored.records import Record
from npufuzz.worker.execution.overrides import Overrides
from npufuzz.worker.execution.target import Job
from npufuzz.worker.targets.eager.libraries import backendbench_kernels, flaggems_kernels
from npufuzz.worker.targets.eager.plugin import device_plugin
from npufuzz.worker.targets.eager.torch_device import TorchDevice
from npufuzz.worker.targets.plugin import CopyOf, Preamble, RuntimePlugin
from npufuzz_strategies.model.dtypes import COMPLEX, FLOAT8
from npufuzz_strategies.registry import Function, catalogue, is_users

_INTERPRETER_OPTIONS = {"order": "descending", "config": "any", "max_steps": "30000"}
_INTERPRETER = Profile(
    # It rounds to float8 wrongly, and Triton has no complex numbers.
    missing_dtypes=(*FLOAT8, *COMPLEX),
    limits=("CUDA|CPU only", "Block pointers have been removed"),
    case_timeout=10,
    first_call_timeout=20,
    dear_copies=False,
)
# A case of this size has no limit on its steps, so that an endless loop is a hang.
_TINY = 64
_LIBRARIES = ("triton", "flag_gems", "liger_kernel")


@dataclass(frozen=True, kw_only=True)
class KernelTarget(RuntimePlugin):
    kind = "eager"
    library: Callable[[str], Mapping[str, Function]] | None = None
    """From the detail of NAME:DETAIL to its kernels, by the ATen overloads that they override."""

    def _device_request(self, request: TargetRequest) -> TargetRequest:
        own = ("device", *_INTERPRETER_OPTIONS) if request.torch_device == "cpu" else ("device",)
        options = {key: value for key, value in request.options.items() if key not in own}
        return replace(request, name=request.torch_device, options=options)

    def prepare(self, request: TargetRequest) -> None:
        if self.library is None and request.torch_device != "cpu":
            raise UsageError(
                f"the interpreter needs no device: give --target {request.torch_device}"
            )
        if request.torch_device == "cpu":
            super().prepare(request)
        # FlagGems makes a lock for each kernel. Any other kind would outlive a killed worker.
        multiprocessing.set_start_method("fork", force=True)
        if self.library is None:
            self.check_installed()
            self._start_interpreter()
        on_device = self._device_request(request)
        device_plugin(on_device.kind).prepare(on_device)

    def open(self, request: TargetRequest) -> TorchDevice:
        self.check_installed()
        on_device = self._device_request(request)
        for option in on_device.options if on_device.name == "cpu" else ():
            raise unknown_name(f"option for {self.name}", option, ["device", *_INTERPRETER_OPTIONS])
        target = device_plugin(on_device.kind).open(on_device)
        info, overrides = target.info, None
        if self.library is not None:
            overrides = Overrides(self.library(request.detail), info.device_type)
        settings = {self.runtime.setting: request.detail} if request.detail else {}
        interpreted = None
        if on_device.name == "cpu" and (self.library is None or "triton" in sys.modules):
            interpreted = _interpreter_settings(request.options)
            self._start_interpreter()
            info = replace(info, device="Triton's interpreter", profile=_INTERPRETER)
        ops = (name for name, spec in catalogue().items() if overrides or is_users(spec))
        target.info = replace(
            info,
            name=request.name,
            key=key_of(request.name) + f"@{info.key}" * (info.key != "cpu"),
            runtime=self.name,
            versions={**info.versions, **_library_versions()},
            settings={**info.settings, **settings, **(interpreted or {})},
            capabilities=replace(
                info.capabilities, ops=frozenset(ops), python_kernels=True, chain_share=0
            ),
        )
        target.around_op = partial(_around_op, overrides, interpreted)
        return target

    def _start_interpreter(self) -> None:
        try:
            importlib.import_module("npufuzz.worker.targets.interpreter.launching").install()
        except (ImportError, AttributeError) as error:
            needs = "it needs Triton 3.6 or later, and ml_dtypes: pip install '.[triton]'"
            raise UsageError(f"Triton's interpreter cannot start ({error}); {needs}") from None

    def preamble(self, record: Record, copy_of: CopyOf) -> Preamble:
        imports = ["import npufuzz", *["import flag_gems"] * (self.library is flaggems_kernels)]
        if record.device_type != "cpu":
            own = {k: v for k, v in record.settings.items() if k != self.runtime.setting}
            device = device_plugin(record.device_type).preamble(
                record.model_copy(update={"settings": own}), copy_of
            )
            return device._replace(imports=[*device.imports, *imports])
        if self.library is backendbench_kernels and "triton" not in record.versions:
            return Preamble({}, imports)
        given = ["ascending=True"] * (record.settings.get("order") == "ascending")
        if (config := record.settings.get("config", "")).isdecimal():
            given.append(f"config={int(config)}")
        statement = (
            "# On a card, delete the next line, and give the last call of `run` the card's name.\n"
            f"npufuzz.interpret_triton({', '.join(given)})"
        )
        return Preamble(self.runtime.environment, imports, [statement])

    def overrides_code(self, record: Record) -> str:
        """A reproducer's expression for the context in which the library's kernels run."""
        detail = record.settings.get(self.runtime.setting)
        name = f"{self.name}:{detail}" if detail else self.name
        return f"npufuzz.overriding({name!r}, device)" if self.library else ""


def _interpreter_settings(options: Mapping[str, str]) -> dict[str, str]:
    settings = {key: options.get(key, default) for key, default in _INTERPRETER_OPTIONS.items()}
    for key, right, takes in (
        ("order", settings["order"] in ("ascending", "descending"), "ascending or descending"),
        (
            "config",
            settings["config"] == "any" or settings["config"].isdecimal(),
            "a number or any",
        ),
        ("max_steps", settings["max_steps"].isdecimal(), "a number"),
    ):
        if not right:
            raise UsageError(f"the option {key} takes {takes}, not {settings[key]!r}")
    return settings


def _library_versions() -> dict[str, str]:
    found: dict[str, str] = {}
    for name in filter(sys.modules.__contains__, _LIBRARIES):
        for distribution in importlib.metadata.distributions(name=name):
            found.setdefault(name, distribution.version)
    return found


@contextmanager
def _around_op(
    overrides: Overrides | None, interpreted: Mapping[str, str] | None, job: Job
) -> Iterator[list[str]]:
    remarks: list[str] = []
    with ExitStack() as exits:
        if interpreted is not None:
            from npufuzz.worker.targets.interpreter.launching import Run, running

            config = interpreted["config"]
            run = Run(interpreted["order"] == "ascending", None if config == "any" else int(config))
            if job.case.elements > _TINY:
                run.max_steps = int(interpreted["max_steps"])
            exits.enter_context(running(run))
            exits.callback(
                lambda: remarks.extend(f"tuned to {x}" for x in dict.fromkeys(run.tuned))
            )
        if overrides is None or job.case.op == TRANSFER:
            yield remarks
            return
        with overrides.enabled() as called:
            yield remarks
        if not called:
            raise CannotExpress("the library overrides none of its kernels")


KERNEL_TARGETS = (
    KernelTarget(name="triton"),
    KernelTarget(name="flaggems", library=flaggems_kernels),
    KernelTarget(name="backendbench", library=backendbench_kernels),
)
