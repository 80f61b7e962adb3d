"""A differential fuzzer for PyTorch accelerator back ends. Importing it skips torch."""

from npufuzz.audit_context import audit
from npufuzz.common.model.profile import Profile
from npufuzz.in_process import interpret_triton, overriding, register_kernel
from npufuzz.plugins import register_device, register_runtime
from npufuzz.testing.check import check_case
from npufuzz.testing.kernel import check_kernel

__all__ = [
    "Profile",
    "audit",
    "check_case",
    "check_kernel",
    "interpret_triton",
    "overriding",
    "register_device",
    "register_kernel",
    "register_runtime",
]
