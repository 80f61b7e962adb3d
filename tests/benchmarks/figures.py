"""Measure the figures in docs/figures.md through the command line. Run it on an idle machine."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile

NPUFUZZ = [sys.executable, "-m", "npufuzz"]


def npufuzz(*args):
    ran = subprocess.run([*NPUFUZZ, *map(str, args), "--json"], capture_output=True, text=True)
    if ran.returncode not in (0, 1):
        sys.exit(ran.stderr)
    return json.loads(ran.stdout)


def fuzz(corpus, seed, options):
    return npufuzz("fuzz", "--corpus", corpus, "--seed", seed, *options.split())


def red(corpus, *options):
    report = npufuzz("replay", "--target", "sim", "--corpus", corpus, *options)
    return {finding["id"] for finding in report["findings"]}


def recall(seed):
    """A fault is found if a finding is red with that fault alone, and green with none."""
    with tempfile.TemporaryDirectory() as corpus:
        report = fuzz(corpus, seed, "--target sim --fault all --workers 2 --max-time 60")
        findings, faults = report["findings"], report["by_target"]["sim"]["faults"]
        false = red(corpus)
        by_fault = {fault: red(corpus, "--fault", fault) - false for fault in faults}
    missed = [fault for fault, ids in by_fault.items() if not ids]
    unexplained = {finding["id"] for finding in findings} - set().union(*by_fault.values())
    sizes = [finding["elements"] for finding in findings]
    return (
        f"{len(faults) - len(missed)} of {len(faults)} faults, {len(findings)} findings "
        f"({len(unexplained)} that no single fault explains), median {statistics.median(sizes):g} "
        f"and largest {max(sizes)} elements, last found at "
        f"{max(finding['found_at_s'] for finding in findings):.0f} s; missed: {missed or 'none'}"
    )


def false_alarms(seed, target):
    with tempfile.TemporaryDirectory() as corpus:
        report = fuzz(corpus, seed, f"--target {target} --workers 2 --max-cases 105000")
    invalid = sum(counts["invalid"] for counts in report["ops"].values())
    calls = "".join(f"\n  {each['call']}: {each['detail']}" for each in report["findings"])
    return (
        f"{len(report['findings'])} findings in {report['compared']:,} compared cases, "
        f"{1 - invalid / report['cases']:.2%} valid, {report['fuzz_s']:.0f} s{calls}"
    )


def speed(seed):
    with tempfile.TemporaryDirectory() as corpus:
        report = fuzz(corpus, seed, "--target cpu --workers 1 --max-elements 256 --max-cases 20000")
    return f"{report['compared'] / report['fuzz_s']:,.0f} compared cases a second"


MEASURES = {
    "recall": recall,
    "sim": lambda seed: false_alarms(seed, "sim"),
    "cpu": lambda seed: false_alarms(seed, "cpu"),
    "speed": speed,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    chosen = parser.parse_args()
    for name in chosen.measures:
        for seed in chosen.seeds:
            print(f"{name}, seed {seed}: {MEASURES[name](seed)}", flush=True)
