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


def patch(
    owner: type, *methods: str, summary: str, source: str | None = None, group: Group = "lifecycle"
) -> Callable[[FaultyKernel], FaultyKernel]:
    """Add a fault that wraps Python methods. It must leave the host's objects alone."""

    def add(wrapper: FaultyKernel) -> FaultyKernel:
        name, patches = wrapper.__name__, tuple((owner, method) for method in methods)
        _catalogue[name] = Fault(name, summary, source, (), wrapper, group, patches=patches)
        return wrapper

    return add
