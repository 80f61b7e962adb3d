"""The stand-in for `torch_npu.utils`."""


def get_cann_version(module: str = "CANN") -> str:
    """The release whose behaviour is imitated; empty for a component that is not there."""
    return "8.5.0 (simulated)" if module == "CANN" else ""
