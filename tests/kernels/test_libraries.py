"""Libraries that override ATen's kernels, and the real findings in them."""

import subprocess
import sys
from pathlib import Path

import pytest


def write_kernel(name, body):
    (folder := Path("kernels", name)).mkdir(parents=True)
    (folder / f"{name}_implementation_v1.py").write_text(
        f"import torch\n\ndef {name}_kernel_impl(x, *args, **kwargs):\n    return {body}\n"
    )


def test_a_backendbench_folder_overrides_the_target_and_not_the_reference(cli):
    write_kernel("relu", "torch.relu(x.clamp(max=6))")
    write_kernel("mul__Tensor", "torch.mul(x, *args)")
    flags = "--target backendbench:kernels --dtype float32 --seed 1"
    ran = cli(f"fuzz {flags} --op relu,mul,isna* --max-cases 400 --max-elements 256 --json")
    assert {each["op"] for each in ran.findings} == {"relu"}
    assert ran.json["ops"]["mul"]["passed"]
    assert not ran.json["ops"]["isnan"]["passed"]
    Path("script.py").write_text(cli(f"show {ran.findings[0]['id']} --script").out)
    script = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert "got 6.0" in script.stderr


@pytest.mark.parametrize(
    ("name", "message"), [(None, "there are no kernels in"), ("rleu", "not named after")]
)
def test_a_folder_that_is_no_library_is_named(cli, name, message):
    if name:
        write_kernel(name, "x")
    ran = cli("fuzz --target backendbench:kernels --max-cases 1")
    assert (ran.status, message in ran.err) == (2, True)


def test_the_interpreter_alone_has_no_built_in_op_to_test(cli):
    ran = cli("fuzz --target triton --op add --max-cases 1")
    assert (ran.status, "no counterpart of add" in ran.err) == (2, True)


def test_flaggems_runs_the_catalogue(cli):
    flags = "--op softmax,abs --dtype float32 --max-cases 30 --max-elements 64 --seed 1 --workers 1"
    ran = cli(f"fuzz --target flaggems {flags} --json")
    assert all(counts["passed"] for counts in ran.json["ops"].values())
