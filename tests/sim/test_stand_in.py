import math

import numpy as np
import pytest
import torch

import npufuzz.sim

pytestmark = pytest.mark.on_device

OPERATOR_TEST = """
import numpy as np
import torch
from torch_npu.testing.common_utils import create_common_tensor
from torch_npu.testing.testcase import TestCase, run_tests

class TestSum(TestCase):
    def test_in_blocked_format(self):
        torch.npu.config.allow_internal_format = True
        on_cpu, on_npu = create_common_tensor([np.float32, 3, [40, 50]], 1, 2)
        self.assertRtolEqual(on_cpu.sum(0).numpy() * SCALE, on_npu.sum(0).cpu().numpy())

run_tests()
"""


def test_it_says_what_it_is():
    import torch_npu

    assert torch.npu.get_device_name(0) == "Ascend910B4 (simulated)"
    assert "simulated" in torch_npu.__version__
    assert "simulated" in torch_npu.utils.get_cann_version()
    assert (torch.npu.is_available(), torch.npu.device_count()) == (True, 1)
    assert torch.npu.is_bf16_supported() and torch.npu.is_support_inf_nan()
    assert torch.npu.is_jit_compile_false()


def test_switches_refuse_what_the_real_ones_refuse():
    torch.npu.set_device("npu:0")
    torch.npu.config.misspelt = True
    with pytest.raises(AttributeError):
        _ = torch.npu.config.allow_internal_format
    with pytest.raises(TypeError, match="must be a bool"):
        torch.npu.conv.allow_hf32 = 0
    with pytest.raises(ValueError, match="ACL_PRECISION_MODE"):
        torch.npu.set_option({"ACL_PRECISION_MODE": "fast"})
    with pytest.raises(AssertionError, match="Invalid device id"):
        torch.npu.get_device_name(1)
    with pytest.raises(RuntimeError, match="Invalid device ID"):
        torch.npu.set_device(1)


@pytest.mark.parametrize(("scale", "fails"), [("1", False), ("1.01", True)])
def test_an_operator_test_in_torch_npus_style(tmp_path, scale, fails):
    script = tmp_path / "sum_test.py"
    script.write_text(OPERATOR_TEST.replace("SCALE", scale))
    with pytest.raises(SystemExit) as stop:
        npufuzz.sim.run_script(str(script), [])
    assert stop.value.code == fails


def test_comparisons_are_as_lenient_as_the_real_ones():
    from torch_npu.testing.testcase import TestCase

    case = TestCase()

    def one_wrong(size, dtype):
        wrong = np.ones(size, dtype)
        wrong[0] = 5
        return np.ones(size, dtype), wrong

    case.assertRtolEqual(*one_wrong(10_000, np.float32))
    case.assertRtolEqual(*one_wrong(1_000, np.float16))
    case.assertRtolEqual(torch.tensor([100_000, 1]), torch.tensor([100_009, 1]).npu())
    case.assertRtolEqual(torch.tensor([math.nan, 1]), torch.tensor([math.nan, 1]))
    case.assertEqual([torch.ones(2).npu(), "a"], [torch.ones(2) + 1e-6, "a"])
    unequal = [
        one_wrong(9_999, np.float32),
        one_wrong(999, np.float16),
        (torch.ones(2), torch.ones(2).half()),
        (torch.ones(2), torch.ones(1, 2)),
        (torch.ones(1), torch.tensor([math.nan])),
        (torch.ones(2).bfloat16(), torch.ones(2).bfloat16() * 1.01),
        (torch.tensor([True]), torch.tensor([False])),
    ]
    for first, second in unequal:
        with pytest.raises(AssertionError):
            case.assertRtolEqual(first, second)
    with pytest.raises(AssertionError):
        case.assertEqual(torch.ones(2), torch.ones(2) + 1e-4)
