"""Each fault that patches a method breaks its promise on the device, and only there."""

import copy
import io

import pytest
import torch
from torch import nn

import npufuzz.sim
from npufuzz.sim import FAULTS
from tests.sim.support import in_format


def with_scratch(device):
    module = nn.Module()
    module.register_buffer("scratch", torch.ones(1, device=device), persistent=False)
    return module


def module_move_unties_weights(device):
    pair = nn.Sequential(nn.Linear(1, 1, device=device), nn.Linear(1, 1, device=device))
    pair[1].weight = pair[0].weight
    return pair.to(torch.float16)[1].weight is pair[0].weight


def module_move_skips_buffers(device):
    return with_scratch("cpu").to(device).scratch.device.type == device


def data_assignment_lost(device):
    tensor = torch.ones(1, device=device)
    tensor.data = tensor * 2
    return tensor.item() == 2


def state_dict_saves_scratch(device):
    return not with_scratch(device).state_dict()


def load_skips_integer_buffers(device):
    norm = nn.BatchNorm1d(1, device=device)
    norm.load_state_dict({"num_batches_tracked": torch.tensor(5)}, strict=False)
    return norm.num_batches_tracked.item() == 5


def zero_grad_keeps_values(device):
    layer = nn.Linear(1, 1, device=device)
    layer.bias.sum().backward()
    layer.zero_grad(set_to_none=False)
    return layer.bias.grad.item() == 0


def deepcopy_shares_storage(device):
    tensor = torch.ones(1, device=device)
    copy.deepcopy(tensor).zero_()
    return tensor.item() == 1


def storage_is_never_freed(device):
    return torch.ones(1, device=device).untyped_storage().resize_(0).nbytes() == 0


def save_keeps_private_layout(device):
    torch.save(
        torch.ones(2, 2) if device == "cpu" else in_format(torch.ones(2, 2), 29),
        file := io.BytesIO(),
    )
    return torch.load(io.BytesIO(file.getvalue()), "cpu").sum() == 4


def lazy_parameter_lands_on_host(device):
    lazy = nn.UninitializedParameter(device=device)
    lazy.materialize((1,))
    return lazy.device.type == device


PATCHING = [name for name, each in FAULTS.items() if each.patches and each.group == "lifecycle"]


@pytest.mark.on_device(install=False)
@pytest.mark.parametrize("name", PATCHING)
def test_it_breaks_its_own_promise_and_no_other(name):
    npufuzz.sim.install([name])
    assert [each for each in PATCHING if not globals()[each]("npu")] == [name]
    assert all(globals()[each]("cpu") for each in PATCHING)


@pytest.mark.on_device()
def test_a_lazy_module_moves_and_casts():
    layer = nn.LazyLinear(2).npu().half()
    assert layer(torch.ones(1, 3).half().npu()).shape == (1, 2)
    assert (layer.weight.device.type, layer.weight.dtype) == ("npu", torch.float16)
