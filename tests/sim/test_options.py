import math
import time
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import npufuzz.sim
from tests.sim.support import in_format, native_output, on_npu, same

first_generation = pytest.mark.on_device(options={"chip": "Ascend910A"})


@first_generation
def test_first_generation_defaults():
    assert torch.npu.get_device_name(0) == "Ascend910A (simulated)"
    assert not torch.npu.is_bf16_supported()
    assert not torch.npu.is_support_inf_nan()
    assert not torch.npu.is_jit_compile_false()
    import torch_npu

    assert torch_npu.get_npu_format(torch_npu.npu_format_cast(torch.ones(2).npu(), 3)) == 3
    with pytest.raises(RuntimeError, match="not implemented for DT_BFLOAT16"):
        on_npu(torch.exp, torch.ones(2, dtype=torch.bfloat16))


@first_generation
def test_first_generation_saturates_in_arithmetic_but_not_in_copies():
    x = torch.tensor([math.inf, -60000, math.nan, 1], dtype=torch.float16)
    saturated = torch.tensor([65504, -65504, 0, 2], dtype=torch.float16)
    same(on_npu(torch.mul, x, 2), saturated)
    same(in_format(x, 3).mul_(2), saturated)
    same(on_npu(lambda t: torch.cat([t.clone(), t]), x), torch.cat([x, x]))


@first_generation
def test_first_generation_multiplies_in_float16_unless_told_otherwise():
    x, one = torch.randn(5, 1, 1), torch.ones(1, 1, 1)
    for function in (torch.matmul, F.conv1d):
        torch.npu.set_option({"ACL_PRECISION_MODE": "allow_fp32_to_fp16"})
        same(on_npu(function, x, one), x.half().float())
        torch.npu.set_option({"ACL_PRECISION_MODE": "must_keep_origin_dtype"})
        same(on_npu(function, x, one), x)


@pytest.mark.on_device(options={"fallback": "cumsum, sort"})
def test_fallback_runs_the_cpus_kernel_and_warns_once():
    x = torch.rand(3000)
    with native_output() as lines:
        for _ in range(2):
            same(on_npu(torch.cumsum, x, 0), x.cumsum(0))
            same(x.npu().sort().values, x.sort().values)
            on_npu(torch.sum, x)
    assert len(lines) == 2
    assert "CAUTION: The operator 'aten::cumsum' " in lines[0]
    assert "CAUTION: The operator 'aten::sort" in lines[1]
    assert "will fall back to run on the CPU" in lines[1]


@pytest.mark.on_device(install=False)
def test_start_delay():
    with mock.patch.object(time, "sleep") as sleep:
        npufuzz.sim.install(options={"start_delay": "2.5"})
    sleep.assert_called_once_with(2.5)


@pytest.mark.on_device(options={"compile_delay": "7"})
def test_compile_delay_is_paid_once_for_each_signature():
    def compilations(action):
        with mock.patch.object(time, "sleep") as sleep:
            action()
        assert all(call.args == (7,) for call in sleep.call_args_list)
        return sleep.call_count

    plain, blocked = torch.ones(2, 3).npu(), in_format(torch.ones(2, 3), 3)
    assert compilations(plain.exp) == 0
    assert compilations(lambda: in_format(blocked, 4).t().clone().half().cpu()) == 0
    assert [compilations(blocked.exp) for _ in range(2)] == [1, 0]
    assert compilations(blocked[0].exp) == compilations(blocked.sin) == 1
    torch.npu.set_compile_mode(jit_compile=True)
    assert [compilations(plain.exp) for _ in range(2)] == [1, 0]
