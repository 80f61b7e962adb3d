import gc
import sys

import pytest
import torch
import torch.backends.opt_einsum
from hypothesis import HealthCheck, settings

from npufuzz.cli import main
from tests.support import Ran

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)
torch.backends.opt_einsum.enabled = False


def pytest_collection_finish():
    # As in a worker: collections would otherwise walk all of torch's objects, again and again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Run the command line in an empty folder. In this process, workers share one fork server."""
    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        monkeypatch.setattr(sys, "argv", ["npufuzz", *command.split(), *map(str, more)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def fuzz(cli):
    """The findings of a short run on the software NPU."""

    def run(ops, *more, cases=200, elements=64):
        limits = f"--seed 1 --max-cases {cases} --max-elements {elements} --workers 1"
        return cli(f"fuzz --target sim --op {ops} {limits} --json -", *more).findings

    return run
