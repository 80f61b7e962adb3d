import pytest


@pytest.fixture
def fuzz(cli):
    """The findings of a short run on the software NPU."""

    def run(ops, *more, cases=200, elements=64):
        limits = f"--seed 1 --max-cases {cases} --max-elements {elements} --workers 1"
        return cli(f"fuzz --target sim --op {ops} {limits} --json -", *more).findings

    return run
