"""Launch any `@triton.jit` function in the interpreter, whenever it was defined."""

import dataclasses
import functools
import inspect
import itertools
import math
import sys
import traceback
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import torch
import triton.language as tl
from triton.runtime import autotuner, interpreter
from triton.runtime.jit import JITFunction

from npufuzz.common.model.error_text import error_text
from npufuzz.common.model.errors import CannotExpress, OutOfBounds
from npufuzz.worker.targets.interpreter import flaggems, reductions
from npufuzz.worker.targets.interpreter.memory import Memory
from npufuzz.worker.targets.interpreter.rewriting import HELPERS, BranchOnBlock, rewritten

_MEMORY = Memory(interpreter._interpreter)
_BUILDER = interpreter.interpreter_builder
_LANGUAGE = str(Path(tl.__file__).parent)
_TOO_LONG = "the interpreter would take too long: raise the target's option max_steps"


@dataclass
class Run:
    """The settings for the launches of one case, and what they did."""

    ascending: bool = False
    """The order of a grid's programs. Kernels are mostly written with the ascending one in mind."""
    config: int | None = None
    """Which of an autotuner's configurations runs. By default, the call's sizes choose."""
    max_steps: float = math.inf
    steps: int = 0
    tuned: list[str] = field(default_factory=list)


_runs = [Run()]


@contextmanager
def running(run: Run) -> Iterator[None]:
    _runs.append(run)
    try:
        yield
    finally:
        _runs.pop()


def _after_each_step(handle: Any) -> None:
    if handle.data.dtype == bool:
        handle.dtype = tl.int1  # The interpreter gives a comparison the dtype of its operands.
    run = _runs[-1]
    run.steps += 1
    if run.steps > run.max_steps:
        raise CannotExpress(_TOO_LONG)


def _argument(value: Any, name: str = "a tensor") -> Any:
    if isinstance(value, float):
        return interpreter.interpreter_semantic.scalar_constant(value, tl.float32)
    converted = _implicit_cvt(value)
    if hasattr(value, "data_ptr"):
        converted.handle.data[0] = _MEMORY.pointer_to(getattr(value, "base", value), name)
    return converted


def _parameter(parameter: inspect.Parameter, value: Any) -> Any:
    annotation = parameter.annotation
    if annotation is tl.constexpr or (isinstance(annotation, str) and "constexpr" in annotation):
        return value
    if isinstance(annotation, tl.dtype) and isinstance(value, int | float):
        return interpreter.interpreter_semantic.scalar_constant(value, annotation)
    return _argument(value, parameter.name)


def _launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
    if warmup:
        return
    run, signature = _runs[-1], inspect.signature(kernel.fn)
    given = signature.bind(*args, **{k: v for k, v in kwargs.items() if k in signature.parameters})
    given.apply_defaults()
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    sizes = [*map(int, grid(given.arguments) if callable(grid) else grid), 1, 1][:3]
    _MEMORY.begin_launch()
    named = {n: _parameter(signature.parameters[n], x) for n, x in given.arguments.items()}
    _BUILDER.set_grid_dim(*sizes)
    body, before = rewritten(kernel.fn), run.steps
    axes = (range(size)[:: 1 if run.ascending else -1] for size in sizes)
    with np.errstate(all="ignore"), _errors_explained():
        for done, program in enumerate(itertools.product(*axes), 1):
            _BUILDER.set_grid_idx(*program)
            body(**named)
            if before + (run.steps - before) / done * math.prod(sizes) > run.max_steps:
                raise CannotExpress(_TOO_LONG)


@contextmanager
def _errors_explained() -> Iterator[None]:
    """An error is the kernel's if it comes from code that the compiler runs too."""
    try:
        yield
    except CannotExpress:
        raise
    except Exception as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        files = [frame.f_code.co_filename for frame, _ in frames]
        own = [
            f"in {frame.f_code.co_name} at {Path(file).name}:{line}"
            for (frame, line), file in zip(frames, files, strict=True)
            if HELPERS in frame.f_globals and not file.startswith(_LANGUAGE)
        ]
        where = "".join(f" ({each})" for each in own[-1:])
        shared = files[-1].startswith(_LANGUAGE) and not isinstance(error, AttributeError)
        stated = OutOfBounds | AssertionError | BranchOnBlock | NameError
        if not (shared or isinstance(error, stated) or "Expected dtype" in str(error)):
            raise CannotExpress(f"the interpreter fails: {error_text(error)}{where}") from error
        error.args = (f"{error}{where}",)
        raise


def _run_one_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Each configuration gets its turn, where timing would always choose the same few."""
    run, tuner.nargs = _runs[-1], dict(zip(tuner.arg_names, args, strict=False))
    configs = list(tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs)
    values = (*args, *kwargs.values())
    sizes = [x if isinstance(x, int) else tuple(getattr(x, "shape", ())) for x in values]
    number = zlib.crc32(repr(sizes).encode()) if run.config is None else run.config
    config = tuner.best_config = configs[number % len(configs)]
    if any(each.kwargs != config.kwargs for each in configs):
        run.tuned.append(", ".join(f"{key}={value}" for key, value in config.kwargs.items()))
    kwargs |= config.all_kwargs()
    if config.pre_hook is not None:
        config.pre_hook(tuner.nargs | kwargs)
    return tuner.fn.run(*args, **kwargs)


def _numpy_dtype(dtype: Any) -> Any:
    """The interpreter's own bfloat16 is uint16, on whose raw bits it then computes."""
    return np.dtype(ml_dtypes.bfloat16) if dtype.scalar.is_bf16() else _get_np_dtype(dtype)


def _cast(builder: Any, source: Any, dtype: Any) -> Any:
    return interpreter.TensorHandle(source.data.astype(_numpy_dtype(dtype)), dtype.scalar)


def _as_method(function: Any) -> Any:
    return lambda *args, **kwargs: function(*args, **kwargs)


_get_np_dtype, _implicit_cvt = interpreter._get_np_dtype, interpreter._implicit_cvt


@functools.cache
def _patch_triton() -> None:
    interpreter._interpreter = _MEMORY
    interpreter._get_np_dtype, interpreter._implicit_cvt = _numpy_dtype, _argument
    interpreter.TensorHandle.__post_init__ = _after_each_step
    interpreter.InterpreterBuilder.cast_impl = _cast
    interpreter.InterpreterBuilder.get_bf16 = lambda self, x: _cast(
        self, self.get_fp32(x), tl.bfloat16
    )
    interpreter.ReduceOps.apply_impl = reductions.reduce
    interpreter.ScanOps.apply_impl = reductions.scan
    # These checks are idle outside Triton's debug mode, and take a third of the time.
    _BUILDER.options = dataclasses.replace(_BUILDER.options, sanitize_overflow=False)
    # Once, and not at every call of a function, where it takes most of the time.
    interpreter._patch_lang(FunctionType(_cast.__code__, {"tl": tl, "core": tl.core}))
    for kind in (JITFunction, interpreter.InterpretedFunction):
        kind.run = _launch
        kind.__call__ = lambda self, *args, **kwargs: rewritten(self.fn)(*args, **kwargs)
        for name, member in list(vars(tl.tensor).items()):
            if isinstance(member, kind):
                setattr(tl.tensor, name, _as_method(member))
    autotuner.Autotuner.run = _run_one_config


def _no_generator() -> None:
    raise CannotExpress("the interpreter has no card's random generator")


def _answer_for_a_card() -> None:
    """Kernels ask these to size their grids. With few processors, small cases reach the loops."""
    card = SimpleNamespace(multi_processor_count=16, L2_cache_size=40 << 20, major=8, minor=0)
    answers = {
        "get_device_properties": card,
        "get_device_capability": (card.major, card.minor),
        "current_device": 0,
        "synchronize": None,
        "device": nullcontext(),
        "_DeviceGuard": nullcontext(),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    vars(torch.cuda)["default_generators"] = defaultdict(_no_generator)


def install(run: Run | None = None) -> None:
    _runs[0] = run or Run()
    _patch_triton()
    if not torch.cuda.is_available():
        _answer_for_a_card()
    if "flag_gems" in sys.modules:
        flaggems.move_to_the_cpu()
