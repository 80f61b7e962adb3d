"""What a worker does for a kernel, in the caller's own process. Reproducers use these."""

import os
from contextlib import AbstractContextManager
from types import ModuleType

from npufuzz.common.model.runtimes import INTERPRETING


def interpret_triton(*, ascending: bool = False, config: int | None = None) -> None:
    """From now on, Triton's kernels run on the CPU, as they do on the target `triton`.

    `ascending` is the order of a grid's programs. `config` is the number of the configuration that
    an autotuner runs; by default, the call's sizes choose one.
    """
    os.environ.update({**INTERPRETING, **os.environ})
    from npufuzz.worker.targets.interpreter.launching import Run, install

    install(Run(ascending, config))


def register_kernel(module: ModuleType) -> None:
    """Add the op of a kernel's file to the catalogue, as `--import` does."""
    from npufuzz.worker.kernels.loading import register_module

    register_module(module)


def overriding(library: str, device: str = "cpu") -> AbstractContextManager[object]:
    """A context in which `flaggems` or `backendbench:DIR` overrides torch's kernels."""
    from npufuzz.worker.execution.overrides import Overrides
    from npufuzz.worker.targets.eager.kernel_targets import KERNEL_TARGETS

    name, _, detail = library.partition(":")
    libraries = {each.name: each.library for each in KERNEL_TARGETS if each.library}
    if name not in libraries:
        raise ValueError(f"overriding takes flaggems or backendbench:DIR, not {library!r}")
    return Overrides(libraries[name](detail), device.partition(":")[0]).enabled()
