"""The table of faults, and the decorator that adds one."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

from npufuzz.sim.planting import Fault, FaultyKernel, Group

PYTORCH = "https://github.com/pytorch/pytorch"

_catalogue: dict[str, Fault] = {}
FAULTS: Mapping[str, Fault] = MappingProxyType(_catalogue)


def fault(
    *ops: str, summary: str, source: str | None, group: Group = "op", smallest: int = 1
) -> Callable[[FaultyKernel], FaultyKernel]:
    """Add the decorated wrapper to the catalogue, under its own name."""

    def add(wrapper: FaultyKernel) -> FaultyKernel:
        name = wrapper.__name__
        _catalogue[name] = Fault(name, summary, source, ops, wrapper, group, smallest)
        return wrapper

    return add
