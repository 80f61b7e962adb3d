"""Lifecycles on a torch device: what is observed, and when an action is defined."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy
import torch

from npufuzz.worker.lifecycles import torch_helpers
from npufuzz.worker.lifecycles.adapter import Adapter, Side, alike
from npufuzz.worker.lifecycles.torch_helpers import holds_data
from npufuzz.worker.lifecycles.torch_parts import parts_of
from npufuzz.worker.lifecycles.two_places import TwoPlaces


def _are_together(tensors: Iterable[Any]) -> bool:
    given = [each for each in tensors if each is not None]
    dtypes = {each.dtype for each in given if each.is_floating_point()}
    places = {each.device for each in given}
    return all(map(holds_data, given)) and len(dtypes) <= 1 and len(places) <= 1


def is_whole(model: torch.nn.Module) -> bool:
    gradients = (each.grad for each in model.parameters())
    return _are_together([*model.parameters(), *gradients, *model.buffers()])


def can_step(optimiser: torch.optim.Optimizer) -> bool:
    for parameter in optimiser.param_groups[0]["params"]:
        state = (v for key, v in optimiser.state.get(parameter, {}).items() if key != "step")
        if parameter.grad is not None and not _are_together([parameter, parameter.grad, *state]):
            return False
    return True


def can_initialise(model: torch.nn.Module) -> bool:
    layers = [each for each in model.modules() if isinstance(each, torch.nn.LazyLinear)]
    return bool(layers) and all(
        len({(each.device, each.dtype) for each in layer.parameters()}) == 1 for layer in layers
    )


def can_load(model: torch.nn.Module, state: Any, assign: bool) -> bool:
    """A lazy parameter that is replaced gets memory too, which nothing writes."""
    if not any(map(torch.nn.parameter.is_lazy, model.parameters())):
        return True
    # Only a try can tell, since a state that was assigned once is assigned ever after.
    model, state = copy.deepcopy((model, state))
    lazy = [each for each in model.parameters() if torch.nn.parameter.is_lazy(each)]
    model.load_state_dict(state, strict=False, assign=assign)
    return set(map(id, lazy)) <= set(map(id, model.parameters()))


def _reference(device_type: str) -> Side:
    places = TwoPlaces(device_type)
    conditions = {each.__name__: each for each in (is_whole, can_step, can_initialise, can_load)}
    return Side(
        names={"places": places, "device": places.device, **conditions},
        around=places,
        settle=places.settle,
        probes={"place": places.type_of_place},
    )


def _adopt(tensor: torch.Tensor, values: Any) -> None:
    tensor.data.copy_(torch.tensor(values, dtype=tensor.dtype))


_OF_A_LAYER = {"type": "type({0}).__name__", "training": "{0}.training"}
TORCH = Adapter(
    helpers={**vars(torch_helpers), "copy": copy, "numpy": numpy},
    parts=parts_of,
    probes={
        **alike(
            "tensor",
            "gradient",
            type="type({0}).__name__",
            is_buffer="isinstance({0}, torch.nn.Buffer)",
            place="{0}.device.type",
            card="on_current_card({0})",
            dtype="str({0}.dtype)",
            shape="tuple({0}.size())",
            initialised="holds_data({0})",
            requires_grad="{0}.requires_grad",
            is_leaf="{0}.is_leaf",
            has_gradient="({0}.is_leaf or {0}.retains_grad) and {0}.grad is not None",
        ),
        "layer": _OF_A_LAYER,
        "module": {
            **_OF_A_LAYER,
            "parameters": "[name for name, _ in {0}.named_parameters(remove_duplicate=False)]",
            "buffers": "[name for name, _ in {0}.named_buffers(remove_duplicate=False)]",
            "keys": "list({0}.state_dict(keep_vars=True))",
        },
        "state": {"keys": "list({0})"},
        "optimiser": {"keys": "[sorted(each) for each in {0}.state.values()]"},
    },
    data_probes=alike(
        "tensor",
        "gradient",
        sharing="{0}.untyped_storage().data_ptr() if {0}.numel() else None",
        values="{0}.detach().cpu().tolist()",
    ),
    reference=_reference,
    adopt=_adopt,
)
