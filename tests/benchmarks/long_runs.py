"""A soak with crashing and hanging faults, and a corpus of 10,000 cases."""

import argparse
import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

from npufuzz.parent.corpus.acceptances import Acceptance, add_acceptances
from npufuzz.parent.corpus.case_file import read_case_file

NPUFUZZ = [sys.executable, "-m", "npufuzz"]
FAULTS = "linear_expanded_aborts,downsample_faults_next_op,cumsum_tail_hangs"
SAMPLE = Path(__file__).parent.parent / "samples/format-1/finding.json"
PERIODS = 6


def megabytes(process):
    """Of it and its workers. A page that they share counts once."""
    total = 0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += each.memory_full_info().pss
    return total / 1e6


def soak(chosen):
    options = f"--target sim --fault {FAULTS} --seed 101 --workers {chosen.workers}"
    # With a report, the parent also keeps a ledger.
    options += " --json report.json"
    samples, parent = [], []
    with tempfile.TemporaryDirectory() as folder:
        command = [*NPUFUZZ, "fuzz", *options.split(), "--max-time", f"{chosen.minutes}m"]
        run = psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)
        for line in run.stdout:
            if progress := re.match(r"\[ *(\d+) s\] ([\d,]+) compared", line):
                samples.append(
                    (int(progress[1]), int(progress[2].replace(",", "")), megabytes(run))
                )
                parent.append((int(progress[1]), run.memory_info().rss / 1e6))
            elif line.startswith("[") or " compared in " in line:
                print(line, end="", flush=True)
    print(f"exit status {run.wait()}")
    period = chosen.minutes * 60 / PERIODS
    early, end = min(parent, key=lambda each: abs(each[0] - period)), parent[-1]
    print(
        f"the parent alone (RSS): {early[1]:.1f} MB at {early[0] / 60:.1f} min, "
        f"{end[1]:.1f} MB at {end[0] / 60:.1f} min ({end[1] / early[1] - 1:+.1%})"
    )
    # No unit starts in the last 4% of a run.
    samples = [each for each in samples if each[0] <= 0.96 * PERIODS * period]
    for number in range(PERIODS):
        own = [each for each in samples if number <= each[0] / period <= number + 1]
        rate, memory = (own[-1][1] - own[0][1]) / (own[-1][0] - own[0][0]), [s[2] for s in own]
        print(
            f"to {(number + 1) * period / 60:4.0f} min: {rate:.0f} cases/s, "
            f"{statistics.median(memory):.0f} MB (last {memory[-1]:.0f}, most {max(memory):.0f})"
        )


def corpus_of(folder, count):
    """Findings that all fail and are all accepted, which is the most work for both commands."""
    file, accepted = read_case_file(SAMPLE), []
    for number in range(count):
        tensor = replace(file.case.tensors["input"], values=(1.0 + number,))
        own = replace(file, case=file.case.with_tensors({"input": tensor}), former_ids=())
        Path(folder, f"{own.id}.json").write_text(own.text())
        accepted.append(Acceptance(id=own.id, target="sim", reason="known"))
    add_acceptances(Path(folder), accepted)


def corpus(_):
    for count in (1, 1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            corpus_of(folder, count)
            for command in ("list", "replay --fault nll_mean_counts_ignored"):
                started = time.perf_counter()
                arguments = [*NPUFUZZ, *command.split(), "--corpus", folder]
                subprocess.run(arguments, stdout=subprocess.DEVNULL, check=True)
                print(f"{command.split()[0]}, {count:,}: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    measures = {"corpus": corpus, "soak": soak}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=measures, default=list(measures))
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--workers", type=int, default=1)
    chosen = parser.parse_args()
    for name in chosen.measures:
        measures[name](chosen)
