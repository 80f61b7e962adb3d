"""Errors and warnings in the shapes, and on the channels, that torch_npu uses."""

import functools
import os
import time
import warnings

import torch

from npufuzz.sim.settings import state

_CANN_DTYPES = {torch.float64: "DT_DOUBLE", torch.bfloat16: "DT_BFLOAT16"}


def with_error_code(text: str, code: str) -> str:
    now = time.strftime("%Y-%m-%d-%H:%M:%S")
    return f"{text}\n[ERROR] {now} (PID:{os.getpid()}, Device:0, RankID:-1) {code}"


def invalid_parameter(op_name: str, detail: str) -> RuntimeError:
    """How an aclnn kernel refuses its arguments."""
    kernel = "aclnn" + op_name.title().replace("_", "")
    failure = with_error_code(
        f"call {kernel} failed, error code is 161002", "ERR00100 PTA call acl api failed."
    )
    return RuntimeError(f"{failure}\nEZ1001: [PID: {os.getpid()}] {detail}")


def core_exception() -> str:
    """What a later call reports after a kernel has faulted on the chip."""
    failure = with_error_code(
        "NPU function error: an earlier kernel failed, error code is 507015",
        "ERR00100 PTA call acl api failed.",
    )
    return f"{failure}\n[Error]: The aicore execution is abnormal."


def queue_failure(kernel: str) -> str:
    """What a later call reports after a legacy kernel has failed in the task queue."""
    text = f"The Inner error is reported as above; the current working operator name is {kernel}."
    return with_error_code(text, "ERR00100 PTA call acl api failed.")


def unsupported_dtype(op_name: str, dtype: torch.dtype) -> RuntimeError:
    supported = "DT_FLOAT,DT_FLOAT16," + ("DT_BFLOAT16," if state.options.chip.has_bfloat16 else "")
    return invalid_parameter(
        op_name,
        f"Tensor self not implemented for {_CANN_DTYPES[dtype]}, "
        f"should be in dtype support list [{supported}].",
    )


@functools.cache
def warn_once(text: str) -> None:
    warnings.warn(text, UserWarning, stacklevel=2)


@functools.cache
def announce_fallback(qualified_name: str) -> None:
    """Once for each overload, and to descriptor 2: Python's `warnings` never sees the real one."""
    line = (
        f"[W VariableFallbackKernel.cpp] Warning: CAUTION: The operator '{qualified_name}' is not "
        "currently supported on the NPU backend and will fall back to run on the CPU. "
        "This may have performance implications. (function npu_cpu_fallback)\n"
    )
    os.write(2, line.encode())
