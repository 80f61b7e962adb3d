"""Fuzz a kernel from within a test."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from npufuzz.testing.check import flags_with


def check_kernel(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    *examples: Sequence[Any],
    target: str | None = None,
    limits: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    max_cases: int | None = 500,
    max_time: float | str | None = 60,
    seed: int = 0,
    fail_on: Sequence[str] | None = None,
    corpus: str | os.PathLike[str] | None = None,
    name: str | None = None,
    options: Mapping[str, object] | None = None,
    imports: Sequence[str] = (),
) -> None:
    """Fuzz the kernel against the reference, and raise AssertionError with a shrunk failure.

    An example is a tuple of arguments. The reference runs on the CPU, and the kernel in a worker on
    the target. By default that is this machine's accelerator, else Triton's interpreter for a
    Triton kernel, else the CPU. What was inferred is printed, in the form that `limits` takes.

    It stops at the first finding that `fail_on` names, by default a major one. Findings are kept in
    the corpus under `name`, and the next call tries them first.
    """
    __tracebackhide__ = True
    from npufuzz.common.model.target import KernelRequest
    from npufuzz.testing.kernel_run import fuzz_kernel
    from npufuzz.testing.sending import files_of, pickled

    caller = inspect.stack(0)[1].frame
    modules = (getattr(each, "__module__", None) for each in (kernel, reference))
    request = KernelRequest(
        name=name or _name_of(kernel) or caller.f_code.co_name.strip("<>"),
        pickled=pickled((kernel, reference, examples, limits or {})),
        stated={key: value for key, value in {"rtol": rtol, "atol": atol}.items() if value},
        modules=files_of([caller.f_globals.get("__name__"), *modules]),
    )
    flags = flags_with(target, options, imports)
    flags |= {"corpus": Path(corpus)} if corpus else {}
    flags |= {"fail_on": [fail_on] if isinstance(fail_on, str) else fail_on} if fail_on else {}
    if report := fuzz_kernel(request, flags, seed, max_cases, max_time):
        raise AssertionError(report)


def _name_of(kernel: object) -> str | None:
    """Unless it says nothing, as that of a lambda or of `Function.apply`."""
    name = getattr(kernel, "__name__", type(kernel).__name__)
    return name if name.isidentifier() and name not in ("apply", "partial", "kernel") else None
