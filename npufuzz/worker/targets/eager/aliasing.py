"""Whether results share storage with inputs as they do on the CPU."""

from collections.abc import Mapping, Sequence

import torch

from npufuzz.worker.execution.steps import Output, scratch_of
from npufuzz_strategies.model.case import Case
from npufuzz_strategies.model.formats import is_private
from npufuzz_strategies.registry import catalogue


def wrong_alias_suspects(
    case: Case, expected: Sequence[Output], outputs: Sequence[Output]
) -> dict[int, tuple[str, bool]]:
    """The results whose storage says so, each with the input and whether it should follow it."""
    suspects = {}
    for place, (cpu, target) in enumerate(zip(expected, outputs, strict=False)):
        name = cpu.views or target.views
        if cpu.views == target.views or name is None or not target.tensor.numel():
            continue
        tensor = case.tensors[name]
        # Some views of a private format are documented to be copies.
        promised = catalogue()[case.op].policy.view and not is_private(tensor.format)
        free = tensor.host or name in scratch_of(case.step)
        if (cpu.views is None or promised) and not free:
            suspects[place] = (tensor.shares or name, cpu.views is not None)
    return suspects


def confirmed_aliases(
    suspects: Mapping[int, tuple[str, bool]],
    outputs: Sequence[Output],
    placed: Mapping[str, torch.Tensor],
) -> dict[int, tuple[str, bool]]:
    """Write to the input and look, since not every back end's storages tell."""
    confirmed = {}
    for place, (name, should_follow) in suspects.items():
        seen = []
        for fill in (0, 1):
            placed[name].copy_(torch.full(placed[name].shape, fill, dtype=placed[name].dtype))
            seen.append(outputs[place].tensor.cpu().tolist())
        if (follows := repr(seen[0]) != repr(seen[1])) != should_follow:
            confirmed[place] = (name, follows)
    return confirmed
