"""Bugs that Liger Kernel has fixed: each must be found before its fix, and be gone after it.

python tests/benchmarks/fixed_bugs.py [--releases DIR] [--only KERNEL ...]

It needs triton, and pip installs each release. The causes are model-labelled.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
CASES = Path(__file__).with_suffix("")
SMALL = "--workers 1 --max-time 120 --max-elements 1024 --target-option max_steps=4000"


class Bug(NamedTuple):
    kernel: str
    before: str
    after: str
    case: str
    cause: str
    search: str = "--seed 1 --max-cases 150"


BUGS = [
    Bug(
        "rope",
        "0.5.2",
        "0.5.3",
        "33b7fbba98bf",
        "every sequence of a batch is turned by the first one's angles",
        "--seed 1 --max-cases 48",
    ),
    Bug(
        "cross_entropy",
        "0.5.8",
        "0.5.9",
        "866b19716b75",
        "with reduction='none', every row gets the first row's upstream gradient",
    ),
    Bug(
        "fused_linear_cross_entropy",
        "0.8.1",
        "0.8.2",
        "48b4325ddb66",
        "with reduction='none', the rows' gradients are summed before they can be scaled",
    ),
    Bug(
        "cross_entropy",
        "0.8.3",
        "0.8.4",
        "4d8a00edf986",
        "a soft cap turns a block's padding of -inf into classes that count",
        "--seed 2 --max-cases 400 --dtype float32",
    ),
    Bug(
        "group_norm",
        "0.8.3",
        "0.8.4",
        "63f62b237eb9",
        "backward takes the last axis for a whole channel, and writes out of bounds",
        "--seed 1 --max-cases 100 --dtype float32",
    ),
    Bug("jsd", "0.8.3", "0.8.4", "02dfc89be31d", "the mixture underflows, and 0 * log(0) is NaN"),
    Bug("tvd", "0.8.5", "0.8.6", "6eed71e650fd", "with every label ignored, it divides by zero"),
]


def report_of(bug, release, releases, *command):
    """Of one npufuzz command, with this release of Liger."""
    if not (folder := releases / release).exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
        subprocess.run([*pip, folder, f"liger-kernel=={release}"], check=True)
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    common = ["--target", "triton", "--no-config", "--json", "-"]
    ran = subprocess.run(
        [sys.executable, "-m", "npufuzz", *command, *common],
        env={**os.environ, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
        check=False,
    )
    if ran.returncode not in (0, 1):
        sys.exit(f"{bug.kernel} in {release}: {ran.stderr}")
    report = json.loads(ran.stdout)
    assert report["by_target"]["triton"]["versions"]["liger_kernel"] == release
    return report


def checked(bug, releases, scratch):
    kernel = ROOT / f"corpus/kernels/liger_{bug.kernel}.py"
    stored = CASES / f"kernel.{kernel.stem}-{bug.case}.json"
    kind = json.loads(stored.read_text())["seen"]["triton"]["kind"]

    def replayed(case, release):
        options = ("--import", kernel, "--corpus", scratch / "replayed")
        return report_of(bug, release, releases, "replay", case, *options)

    def is_fixed(case):
        report = replayed(case, bug.after)
        return report["ops"][f"kernel.{kernel.stem}"]["passed"] == report["cases"]

    options = [*SMALL.split(), *bug.search.split(), "--corpus", scratch / "found"]
    fuzzed = report_of(bug, bug.before, releases, "kernel", kernel, *options)
    alike = (each for each in fuzzed["findings"] if each["kind"] == kind)
    found = next((each for each in alike if is_fixed(each["path"])), None)
    fails = any(each["kind"] == kind for each in replayed(stored, bug.before)["findings"])
    passes = is_fixed(stored)
    print(
        f"{bug.kernel} {bug.before} -> {bug.after}: {bug.cause}\n"
        f"  {'found' if found else 'MISSED'} in {fuzzed['cases']} cases;",
        f"the stored case {'fails' if fails else 'DOES NOT FAIL'} before,",
        f"and {'passes' if passes else 'DOES NOT PASS'} after",
        *([f"\n  {kind}: {found['call']}"] if found else []),
        flush=True,
    )
    return bool(found) and fails and passes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--releases", type=Path, help="keep the releases in this folder")
    parser.add_argument("--only", nargs="+", choices=sorted({bug.kernel for bug in BUGS}))
    options = parser.parse_args()
    bugs = [bug for bug in BUGS if bug.kernel in (options.only or [bug.kernel])]
    with tempfile.TemporaryDirectory() as folder:
        releases = (options.releases or Path(folder, "releases")).resolve()
        count = sum(checked(bug, releases, Path(folder, bug.case)) for bug in bugs)
    print(f"{count} of {len(bugs)} bugs are found before their fix, and gone after it")
    return count < len(bugs)


if __name__ == "__main__":
    sys.exit(main())
