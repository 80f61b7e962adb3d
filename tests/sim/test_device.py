import copy
import io
import pickle
import warnings

import pytest
import torch
from torch import nn

import npufuzz.sim
from npufuzz.sim.casts import get_npu_format
from tests.sim.support import close, in_format, on_npu, same

pytestmark = pytest.mark.on_device


def test_tensors_are_plain_and_transfers_copy():
    values = torch.randn(3, 4)
    tensor = values.to("npu", non_blocking=True)
    assert type(tensor) is torch.Tensor
    assert tensor.device == torch.device("npu:0")
    tensor.add_(1)
    fetched = tensor.to("cpu", non_blocking=True)
    torch.npu.synchronize()
    same(fetched, values + 1)
    with pytest.raises(RuntimeError, match="only npu:0"):
        values.to("npu:1")


def test_numbers_and_0d_host_tensors_are_operands():
    x = torch.arange(1, 5)
    for function in (lambda t: t % 3, lambda t: 2 - t, lambda t: t & 1, lambda t: 2.5**t):
        same(on_npu(function, x), function(x))
    scalar = torch.tensor([1.0, 2.0])[1]
    same(scalar / x.npu(), scalar / x)


def test_other_host_tensors_are_refused_except_as_indices():
    x = torch.arange(3.0).npu()
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(3)
    with pytest.raises(RuntimeError, match="same device"):
        torch.tensor(1.0).add_(x[0])
    same(x[torch.tensor([2, 0])], torch.tensor([2.0, 0.0]))


def test_bad_input_raises_what_the_cpu_raises():
    calls = [
        lambda x: x @ x,
        lambda x: x.sum(2),
        lambda x: x.long().mean(),
        lambda x: x.half().softmax(5),
        lambda x: x[0].logical_and_(x),
        lambda x: x.view(-1)[1:].add_(x.view(-1)[:-1]),
        lambda x: nn.functional.nll_loss(x, x.new_tensor([0, 3]).long()),
    ]
    for call in calls:
        with pytest.raises((RuntimeError, IndexError)) as on_cpu:
            call(torch.ones(2, 3))
        with pytest.raises(on_cpu.type) as on_device:
            call(in_format(torch.ones(2, 3), 3))
        assert str(on_device.value) == str(on_cpu.value)


def test_lazy_conjugates():
    z = torch.randn(3, 3, dtype=torch.complex64)
    for function in (lambda t: t.mH @ t, lambda t: t.conj().imag, torch.Tensor.conj_physical_):
        same(on_npu(function, z), function(z.clone()))


def test_resizing_keeps_values_and_views():
    tensor = in_format(torch.arange(4.0), 3)
    view = tensor[:2]
    tensor.resize_(1000)
    tensor[0] = 9
    same(tensor[:4], torch.tensor([9.0, 1, 2, 3]))
    same(view, torch.tensor([9.0, 1]))
    out = torch.empty(0, device="npu")
    assert torch.add(view, 1, out=out) is out
    same(out, torch.tensor([10.0, 2]))
    assert out.set_().shape == (0,)


def test_deepcopy_keeps_the_format_and_the_sharing():
    tensor = in_format(torch.randn(3, 5), 29)
    before = tensor.cpu()
    twin, row = copy.deepcopy([tensor, tensor[1]])
    assert get_npu_format(twin) == 29
    row.zero_()
    same(twin, before * torch.tensor([[1], [0], [1]]))
    same(tensor, before)


def test_save_load_and_pickle():
    values = torch.randn(3, 5)
    for tensor in (values.npu(), in_format(values, 3)):
        file = io.BytesIO()
        torch.save(tensor[1:], file)
        for location, device in ((None, "npu"), ("cpu", "cpu")):
            loaded = torch.load(io.BytesIO(file.getvalue()), map_location=location)
            assert loaded.device.type == device
            same(loaded, values[1:])
        same(in_format(pickle.loads(pickle.dumps(tensor)), 29), values)


def test_moving_a_module_keeps_weights_tied():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    weight = model[1].weight = model[0].weight
    model.npu()
    assert model[0].weight is model[1].weight is weight
    assert weight.device.type == "npu"


def test_training_follows_the_cpu():
    torch.npu.conv.allow_hf32 = False
    start = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.Linear(3, 2))
    x = torch.randn(6, 2, 5)
    losses = {}
    for device in ("cpu", "npu"):
        model = copy.deepcopy(start).to(device)
        optimiser = torch.optim.AdamW(model.parameters(), lr=0.01)
        for _ in range(3):
            optimiser.zero_grad()
            losses[device] = model(x.to(device)).square().mean()
            losses[device].backward()
            optimiser.step()
    close(losses["npu"], losses["cpu"], 1e-4)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers_follow_the_cpu(kind):
    layer, x = getattr(nn, kind)(3, 4), torch.randn(5, 2, 3)

    def gradient(x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(layer.to(x.device)(x)[0].square().sum(), x)[0]

    close(on_npu(gradient, x), gradient(x))


def test_autocast_applies_to_its_own_device_only():
    x = torch.randn(3, 3).npu()
    with torch.autocast("npu", torch.float16):
        assert (x @ x).dtype == torch.float16
        assert (x @ x).softmax(0).dtype == torch.float32
    with torch.autocast("cpu"):
        assert (x @ x).dtype == torch.float32


def test_random_stream_is_seeded_and_apart_from_the_cpus():
    host_state = torch.get_rng_state()
    torch.npu.manual_seed(5)
    first, second = torch.rand(8, device="npu"), torch.rand(8, device="npu")
    same(torch.get_rng_state(), host_state)
    assert not torch.equal(first, second)
    torch.manual_seed(5)
    same(torch.rand(8, device="npu"), first)


def test_outside_code_can_override_kernels():
    x = torch.tensor([-1.0, 2.0])
    relu = torch.library.get_kernel("aten::relu", "PrivateUse1")

    def doubled_relu(keyset, x):
        return relu.call_boxed(keyset, x) * 2

    def reversed_sub(x, y, **kwargs):
        return npufuzz.sim.run_kernel(torch.ops.aten.sub.Tensor, y, x, **kwargs)

    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        library.impl("relu", doubled_relu, "PrivateUse1", with_keyset=True, allow_override=True)
        library.impl("sub.Tensor", reversed_sub, "PrivateUse1", allow_override=True)
    same(x.npu().relu(), torch.tensor([0.0, 4.0]))
    same(x.npu() - 1, 1 - x)
    same(x.relu(), torch.tensor([0.0, 2.0]))
