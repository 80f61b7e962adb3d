"""Capture two pretrained models and fuzz from them, as docs/reference/figures.md reports.

Needs `pip install transformers`, which downloads the models from Hugging Face. Exits with 1
unless a correct device shows nothing, and a faulty one just the ops of its faults.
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
EXPECTED = {
    "distilbert/distilgpt2": ["cross_entropy", "tanh"],
    "microsoft/resnet-50": ["convolution"],
}


def seconds_of(*args):
    started = time.monotonic()
    subprocess.run([sys.executable, *map(str, args)], check=True)
    return time.monotonic() - started


def fuzz(title, capture, *options):
    """The ops of the findings."""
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
    print(f"  {title}: " + "\n    ".join(lines), flush=True)
    return sorted(each["op"] for each in report["findings"])


def measure(model, folder, options):
    script, capture = SCRIPTS / "pretrained.py", Path(folder, "capture.json")
    plain = seconds_of(script, model)
    recorded = seconds_of("-m", "npufuzz", "capture", script, "--out", capture, "--", model)
    size = capture.stat().st_size / 1000
    print(f"{model}: {plain:.0f} s alone, {recorded:.0f} s recorded, {size:.0f} kB", flush=True)
    false_alarms = fuzz("no fault", capture, *options)
    found = fuzz("planted", capture, *options, *MODELS[model])
    return not false_alarms and found == EXPECTED[model]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--seed", default=1)
    parser.add_argument("--cases", default=3000)
    parser.add_argument("--workers", default=1)
    chosen = parser.parse_args()
    limits = [
        "--seed",
        chosen.seed,
        "--max-elements",
        1 << 24,
        "--max-cases",
        chosen.cases,
        "--workers",
        chosen.workers,
    ]
    with tempfile.TemporaryDirectory() as folder:
        as_expected = [measure(model, folder, limits) for model in chosen.models]
    sys.exit(0 if all(as_expected) else "the findings are not those of the planted faults")
