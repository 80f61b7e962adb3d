"""A differential fuzzer for PyTorch accelerator back ends. Importing it skips torch."""

from npufuzz.targets.profile import Profile, register_device
from npufuzz.testing.checking import check_case

__all__ = ["Profile", "check_case", "register_device"]
