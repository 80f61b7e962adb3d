"""Capture two pretrained models and fuzz from them, as docs/models.md reports.

Needs `pip install transformers`, which downloads the models from Hugging Face.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from command_line import npufuzz

SCRIPTS = Path(__file__).parent.parent / "capture" / "scripts"
FAULTS = ["--import", SCRIPTS / "model_faults.py"]
MODELS = {
    "distilbert/distilgpt2": [*FAULTS, "--fault", "nll_mean_counts_ignored"],
    "microsoft/resnet-50": FAULTS,
}


def seconds_of(*args):
    started = time.monotonic()
    subprocess.run([sys.executable, *map(str, args)], check=True)
    return time.monotonic() - started


def fuzz(capture, *options):
    with tempfile.TemporaryDirectory() as corpus:
        report = npufuzz("fuzz", "--from", capture, "--target", "sim", "--corpus", corpus, *options)
    lines = [
        f"{report['compared']:,} of {report['cases']:,} compared in {report['elapsed_s']:.0f} s"
    ]
    lines += report["notes"]
    lines += [
        f"FOUND at {each['found_at_s']:.0f} s, {each['elements']} elements: {each['call']}; "
        f"needs {each['needs']}"
        for each in report["findings"]
    ]
    return "\n    ".join(lines)


def measure(model, folder, options):
    script, capture = SCRIPTS / "pretrained.py", Path(folder, "capture.json")
    plain = seconds_of(script, model)
    recorded = seconds_of("-m", "npufuzz", "capture", script, "--out", capture, "--", model)
    size = capture.stat().st_size / 1000
    print(f"{model}: {plain:.0f} s alone, {recorded:.0f} s recorded, {size:.0f} kB", flush=True)
    print(f"  no fault: {fuzz(capture, *options)}", flush=True)
    print(f"  planted: {fuzz(capture, *options, *MODELS[model])}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--seed", default=1)
    parser.add_argument("--cases", default=3000)
    parser.add_argument("--workers", default=1)
    chosen = parser.parse_args()
    limits = ["--seed", chosen.seed, "--max-cases", chosen.cases, "--workers", chosen.workers]
    for model in chosen.models:
        with tempfile.TemporaryDirectory() as folder:
            measure(model, folder, limits)
