"""The inference ops on the software NPU: planted faults, missing kernels, and an audit."""

import json
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support import NPUFUZZ, needs_sim

pytestmark = needs_sim

# Each `wrong` takes the place of the op, and may call it as `right`.
FAULTS = {
    # Every sequence gets as many keys as the longest.
    "npu_fused_infer_attention_score": """
        def wrong(*args, actual_seq_lengths_kv=None, **options):
            lengths = actual_seq_lengths_kv
            if lengths and options.get("input_layout") != "TND":
                lengths = [max(lengths)]
            return right(*args, actual_seq_lengths_kv=lengths, **options)
    """,
    # It takes a sequence's pages to lie in ascending order.
    "npu_fused_infer_attention_score_v2": """
        def wrong(*args, block_table=None, **options):
            if block_table is not None:
                block_table = block_table.sort().values
            return right(*args, block_table=block_table, **options)
    """,
    # After a full page, it drops a last one that is partly filled.
    "_npu_paged_attention": """
        def wrong(query, keys, *args):
            *others, lengths, out = args
            whole = lengths - lengths % keys.size(1)
            right(query, keys, *others, whole.where(whole > 0, lengths), out)
    """,
    # It takes slot 0 for padding.
    "npu_scatter_pa_kv_cache": """
        def wrong(key, value, keys, values, slots, **options):
            if (kept := slots > 0).any():
                right(key[kept], value[kept], keys, values, slots[kept], **options)
    """,
    # A sequence without tokens does not use up its row of the table.
    "npu_gather_pa_kv_cache": """
        def wrong(keys, values, table, lengths, *out, is_seq_lens_cumsum=False, **options):
            own = lengths.diff() if is_seq_lens_cumsum else lengths
            own = own.cpu()[(own.cpu() == 0).argsort(stable=True)].to(own.device)
            right(keys, values, table, own, *out, **options)
    """,
    # It adds a token's rows in pairs, and loses an odd last one.
    "npu_moe_token_unpermute": """
        def wrong(rows, places, probs=None):
            if probs is not None and probs.size(1) > 1 and probs.size(1) % 2:
                probs = torch.cat([probs[:, :-1], 0 * probs[:, -1:]], 1)
            return right(rows, places, probs)
    """,
}
# As globs, because a run is incomplete if an op that it names exactly never runs.
EVERY_OP = ",".join(f"*{name}" for name in FAULTS)
FUZZ = "fuzz --target sim --workers 1 --max-elements 4096 --json"
# The script must pass on the correct op, and fail once the fault is planted.
RUN_TWICE = """
import runpy
runpy.run_path("script.py")
print("passed without the fault")
runpy.run_path("fault.py")
runpy.run_path("script.py")
"""


def replace_op(name, source):
    start = f"import torch\nimport torch_npu\nright = torch_npu.{name}\n"
    Path("fault.py").write_text(f"{start}{dedent(source)}\ntorch_npu.{name} = wrong\n")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_shrunk_and_shown_by_its_script(cli, name):
    replace_op(name, FAULTS[name])
    # Short runs, since every further failure would be shrunk too.
    command = f"{FUZZ} --op {name} --import fault.py --max-cases 8 --seed"
    ran = next(each for seed in range(50) if (each := cli(command, seed)).findings)
    assert ran.status == 1
    found = min(ran.findings, key=lambda each: each["elements"])
    assert (found["op"], found["shrunk"]) == (name, True)
    assert found["kind"] in ("wrong_value", "wrong_gradient")
    script = cli(f"show {found['id']} --script").out
    assert "import npufuzz" not in script
    Path("script.py").write_text(script)
    Path("twice.py").write_text(RUN_TWICE)
    shown = subprocess.run([*NPUFUZZ, "sim", "twice.py"], capture_output=True, text=True)
    assert "passed without the fault" in shown.stdout, shown.stderr
    assert "AssertionError: expected" in shown.stderr


def test_without_a_fault_every_op_passes(cli):
    ran = cli(f"{FUZZ} --op {EVERY_OP} --max-cases 200 --seed 1")
    assert (ran.status, ran.findings) == (0, [])
    assert all(ran.json["ops"][name]["passed"] for name in FAULTS)


def test_on_a_chip_that_lacks_them_they_are_unsupported(cli):
    ran = cli(
        f"{FUZZ} --op {EVERY_OP},neg --target-option chip=Ascend910A --max-cases 200", "--seed=1"
    )
    assert (ran.status, ran.findings) == (0, [])
    # That chip has no bfloat16, so the last op is not even drawn.
    counts = [ran.json["ops"][name] for name in list(FAULTS)[:-1]]
    assert all(each["unsupported"] and not each["passed"] for each in counts)


def test_without_private_formats_only_the_caches_in_nz_are_unsupported(cli):
    options = "--target-option allow_internal_format=false --max-cases 150 --seed 1"
    ran = cli(f"{FUZZ} --op npu_scatter_pa_kv_cache {options}")
    assert (ran.status, ran.findings) == (0, [])
    counts = ran.json["ops"]["npu_scatter_pa_kv_cache"]
    assert counts["passed"] and counts["unsupported"]


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("npu_gather_pa_kv_cache", "RuntimeError('aclnnGatherPaKvCache not in libopapi.so')"),
        ("_npu_paged_attention", "OSError(None, 'check that the nnal package is installed')"),
    ],
)
def test_a_kernel_that_is_not_installed_is_unsupported(cli, name, error):
    replace_op(name, f"def wrong(*args, **options):\n    raise {error}")
    ran = cli(f"{FUZZ} --op *{name},neg --import fault.py --max-cases 64 --seed 1")
    assert (ran.status, ran.findings) == (0, [])
    assert ran.json["ops"][name]["unsupported"]


def test_an_audit_checks_the_calls_of_a_serving_loop(cli):
    script = """
        import torch, torch_npu
        torch.manual_seed(0)
        half = lambda *shape: torch.randn(shape).half().to("npu")
        ints = lambda *values: torch.tensor(values, dtype=torch.int32).to("npu")
        caches, table = (half(4, 16, 2, 128), half(4, 16, 2, 128)), ints([2, 1], [0, 3])
        new = half(3, 2, 128), half(3, 2, 128)
        torch_npu.npu_scatter_pa_kv_cache(*new, *caches, ints(5, 17, 3), cache_mode="Norm")
        torch_npu.npu_fused_infer_attention_score(
            half(5, 4, 128), *(each.flatten(2) for each in caches),
            block_table=table, block_size=16, input_layout="TND", num_heads=4, scale=0.1,
            num_key_value_heads=2, actual_seq_lengths=[2, 5], actual_seq_lengths_kv=[20, 7],
        )
        torch_npu.npu_fused_infer_attention_score_v2(
            half(1, 5, 32), half(1, 7, 32), half(1, 7, 32), return_softmax_lse=True
        )
        out = half(27, 2, 128), half(27, 2, 128)
        torch_npu.npu_gather_pa_kv_cache(*caches, table, ints(20, 7), *out)
        torch_npu.npu_moe_token_unpermute(half(4, 8), ints(2, 0, 3, 1), half(2, 2))
    """
    Path("serve.py").write_text(dedent(script))
    assert cli("audit --target sim --json report.json serve.py").status == 0
    ops = json.loads(Path("report.json").read_text())["ops"]
    assert [ops[name]["passed"] for name in FAULTS if name.startswith("npu_")] == [1] * 5
