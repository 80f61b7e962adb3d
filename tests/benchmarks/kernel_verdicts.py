"""False alarms on correct kernels, and misses on wrong ones, with no tolerance or limit given.

python tests/benchmarks/kernel_verdicts.py [correct_torch correct_triton wrong] --seeds 1 2
"""

import argparse
import contextlib
import importlib
import io
import json
import sys
import tempfile
from pathlib import Path

from npufuzz.cli import app

ROOT = Path(__file__).resolve().parents[2]
SETS = {"correct_torch": "cpu", "correct_triton": "triton", "wrong": "cpu"}
FILE = """\
from tests.benchmarks.kernels.{kernels} import KERNELS

kernel, reference, examples = KERNELS[{name!r}]
"""


def fuzzed(kernels, name, seed, options):
    with tempfile.TemporaryDirectory() as folder:
        file, report = Path(folder, f"{name}.py"), Path(folder, "report.json")
        file.write_text(FILE.format(kernels=kernels, name=name))
        command = f"kernel {file} --target {SETS[kernels]} --corpus {folder} --json {report}"
        limits = f"--max-cases {options.cases} --max-time {options.time} --seed {seed}"
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
            app([*command.split(), *limits.split(), "--workers", "1", "--no-config"])
        return json.loads(report.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--cases", type=int, default=500)
    parser.add_argument("--time", default="60")
    options = parser.parse_args()
    sys.path.insert(0, str(ROOT))
    for kernels in options.sets:
        known = importlib.import_module(f"tests.benchmarks.kernels.{kernels}").KERNELS
        names = [name for name in known if name in (options.only or known)]
        runs = with_major = with_minor = compared = 0
        for name, seed in ((name, seed) for seed in options.seeds for name in names):
            report = fuzzed(kernels, name, seed, options)
            severities = {each["severity"] for each in report["findings"]}
            runs, compared = runs + 1, compared + report["compared"]
            with_major += "major" in severities
            with_minor += "minor" in severities
            counts = f"{report['compared']} of {report['cases']} in {report['elapsed_s']:.0f} s"
            print(name, f"seed {seed}: {counts}, exit {report['exit_status']}", *report["problems"])
            for each in report["findings"]:
                print("   ", each["severity"], each["call"], each["detail"], sep="  ", flush=True)
        found = f"{with_major} with a major finding, {with_minor} with a minor one"
        print(f"{kernels}: {runs} runs, {compared} cases compared; {found}", flush=True)


if __name__ == "__main__":
    main()
