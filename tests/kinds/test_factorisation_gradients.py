"""The gradients of qr, svd and eigh, through results that do not depend on free signs."""

import pytest
import torch

from npufuzz_strategies.registry import catalogue
from tests.kinds.printing import printed_on_sim
from tests.kinds.support import found_and_replayed
from tests.support import needs_sim


@needs_sim
def test_a_missing_term_in_the_gradient_of_a_complex_svd_is_found(cli):
    fault = "svd_grad_drops_phase"
    options = "--op svd_sign_free --max-elements 16 --max-cases 128"
    finding, case = found_and_replayed(cli, fault, options)
    assert finding["kind"] == "wrong_gradient"
    assert case["tensors"]["input"]["dtype"].startswith("complex")


@needs_sim
def test_the_gradients_are_right_although_the_device_flips_signs(cli):
    script = """
from npufuzz_strategies.ops.linalg import eigh_sign_free, qr_sign_free, svd_sign_free
for function in (qr_sign_free, eigh_sign_free):
    x = torch.tensor([[1.0, 0.0], [0.0, 3.0]]).npu().requires_grad_()
    function(x)[0][1, 0].backward()
    print(*x.grad.flatten().tolist())
x = torch.tensor([[2 + 0j]]).npu().requires_grad_()
svd_sign_free(x)[0].backward(torch.tensor([[8j]]).npu())
print(x.grad.item().real, x.grad.item().imag)
"""
    # Q's first column turns by x[1, 0] / x[0, 0]. The eigenvectors turn by the off-diagonal
    # element over the gap of 2, and their weights differ by 1/8. The SVD gives x / |x| / 8.
    expected = [0, 0, 1, 0, 0, 1 / 32, 1 / 32, 0, 0, 0.5]
    assert printed_on_sim(script) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("op", "diagonal"),
    [("qr_sign_free", [1.0, 0.0]), ("svd_sign_free", [1.0, -1.0]), ("eigh_sign_free", [2.0, 2.0])],
)
def test_vectors_that_are_not_unique_are_not_judged(op, diagonal):
    undefined = catalogue()[op].policy.undefined
    assert undefined(torch.tensor(diagonal).diag())
    assert not undefined(torch.tensor([1.0, 2.0]).diag())
