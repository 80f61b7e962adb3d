"""An audit maps the real calls of each fused op back to the catalogue, or says that it cannot."""

import json
from pathlib import Path

from tests.support import needs_sim

SCRIPT = """
import contextlib, itertools, torch
from npufuzz.worker.execution.steps import execute
from npufuzz_strategies.generate.streams import Stream
from npufuzz_strategies.registry import catalogue
from npufuzz_strategies.spec.search_space import SearchSpace
from npufuzz_strategies.torch_tensors import host_buffers, views_of

space = SearchSpace(max_elements=512, variants=("functional",))
for op in (name for name in catalogue() if "npu_" in name):
    for drawn in itertools.islice(Stream(1, op, 0, space), 0, 48, 12):
        tensors = views_of(drawn.case, host_buffers(drawn.case))
        tensors = {name: each.to("npu") for name, each in tensors.items()}
        # This chip lacks some of them.
        with contextlib.suppress(RuntimeError):
            execute(drawn.case, tensors, torch.device("npu"))
"""


@needs_sim
def test_correct_fused_ops_raise_no_finding(cli):
    Path("script.py").write_text(SCRIPT)
    ran = cli("audit --target sim --every-call --json r.json script.py")
    report = json.loads(Path("r.json").read_text())
    assert ran.status == 0, ran.out + ran.err
    assert sum("npu_" in op and counts["passed"] > 0 for op, counts in report["ops"].items()) >= 12
