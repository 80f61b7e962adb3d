"""With no fault: findings, time and memory, with and without an audit. Needs an idle machine.

Memory is the peak of the summed proportional set sizes of all the command's processes.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

MODELS = Path(__file__).with_name("audited_models.py")
STEPS = {"generate": 100, "train": 20, "resnet": 30, "experts": 20}


def measured(*args, width):
    """The model's own figures, the whole time, and the peak in MB."""
    command = [sys.executable, "-m", "npufuzz", *map(str, args)]
    environment, peak, started = {**os.environ, "MODEL_WIDTH": str(width)}, 0, time.monotonic()
    with tempfile.TemporaryFile("w+") as out:
        process = psutil.Popen(command, stdout=out, stderr=subprocess.STDOUT, env=environment)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = (process, *process.children(recursive=True))
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(0.25)
        out.seek(0)
        lines = out.read().splitlines()
    own = next((line for line in lines if line.startswith("{")), None) or sys.exit("\n".join(lines))
    return json.loads(own), time.monotonic() - started, peak >> 20


def compare(name, dtype, steps, width, folder):
    run, report = (name, dtype, steps), folder / "report.json"
    plain, plain_s, plain_mb = measured("sim", MODELS, "--", *run, width=width)
    options = ("--target", "sim", "--corpus", folder / "corpus", "--json", report, "--no-config")
    own, own_s, own_mb = measured("audit", *options, MODELS, *run, width=width)
    document = json.loads(report.read_text())
    audit = document["audit"]
    print(
        f"{name} {dtype}: {len(document['findings'])} findings, exit {document['exit_status']};",
        f"{audit['checks']:,} checks of {audit['calls']:,} calls;",
        f"{'the same' if own['hash'] == plain['hash'] else 'OTHER'} results;",
        f"later steps {own['later_s']:.1f} s to {plain['later_s']:.1f} s",
        f"({own['later_s'] / plain['later_s']:.2f}); whole {own_s:.0f} s to {plain_s:.0f} s;",
        f"+{own_mb - plain_mb} MB, largest parameter {plain['largest'] >> 20} MB;",
        f"never sampled {audit['never_sampled']}; unchecked",
        {each["kernel"]: each["reason"] for each in audit["unchecked"]},
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float16", "bfloat16"])
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--steps", type=int)
    chosen = parser.parse_args()
    for name in chosen.runs:
        for dtype in chosen.dtypes:
            with tempfile.TemporaryDirectory() as folder:
                compare(name, dtype, chosen.steps or STEPS[name], chosen.width, Path(folder))
