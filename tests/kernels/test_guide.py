"""The examples in the guide to kernels work."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import npufuzz
from tests.test_docs import commands, example

PAGE = "guides/test-a-kernel.md"


def test_the_test_fails(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(example(PAGE, "python"), names := {})
    with pytest.raises(AssertionError, match=r"kernel.test_softmax\(float32\[1, 1\]\)"):
        names["test_softmax"]()


def test_the_commands_find_and_replay_the_overflow(cli):
    Path("softmax.py").write_text(example(PAGE, "python", 1))
    assert [cli("", *each).status for each in commands(PAGE)] == [1, 1]


def test_the_limits_are_those_of_a_cross_entropy(tmp_path, capsys):
    def loss(x, target, reduction="mean"):
        return F.cross_entropy(x, target, reduction=reduction)

    arguments = (torch.randn(4, 9), torch.tensor([1, 2, 3, 7]))
    npufuzz.check_kernel(loss, loss, arguments, target="cpu", max_cases=5, corpus=tmp_path)
    printed = capsys.readouterr().out
    assert example(PAGE, "text") in printed
