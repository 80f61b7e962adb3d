"""How many of the reported bugs the fuzzer finds, how soon, and how small. Needs an idle machine.

A fault is found only if some finding replays red with that fault alone, and green with none.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from command_line import in_this_process, npufuzz
from reported_faults import OF_LIFECYCLES, REPORTED, kernels_of

from npufuzz.sim import FAULTS

ON_SIM = ("--target", "sim", "--invalid-inputs")


def without_shared_kernels(faults):
    """The faults, dealt into runs in which no two wrap the same kernel."""
    runs = []
    for fault in faults:
        for run in runs:
            if not any(kernels_of(fault) & kernels_of(other) for other in run):
                run.append(fault)
                break
        else:
            runs.append([fault])
    return runs


def fuzz(corpus, seed, seconds, names, *more):
    options = ("--workers", 2, "--max-time", seconds, "--seed", seed, "--corpus", corpus)
    report = npufuzz("fuzz", *ON_SIM, "--fault", ",".join(names), *options, *more)
    corpus.with_suffix(".json").write_text(json.dumps(report, indent=1))
    return report["findings"]


def red(corpus, fault, *ids):
    planted = ("--fault", fault) if fault else ()
    report = in_this_process("replay", *ids, *ON_SIM, *planted, "--corpus", corpus)
    return {finding["id"] for finding in report["findings"]}


def explanations(corpus, names):
    """Pairs of a fault and the ID of a finding that it explains."""
    false = red(corpus, None)
    pairs = [(name, id) for name in names for id in red(corpus, name) - false]
    # Again, each on its own: a fault that keeps state can turn the next case red.
    return {pair for pair in pairs if red(corpus, *pair)}


def measure(seed, chosen, folder):
    """The findings that each fault explains, and those that none does."""
    explained, unexplained = {}, []
    for group in ("op", "transfer", "huge"):
        seconds = chosen.seconds if group == "op" else chosen.other_seconds
        if not (faults := [fault for fault in chosen.faults if fault.group == group]):
            continue
        runs = without_shared_kernels(faults) if chosen.one_per_kernel else [faults]
        for number, run in enumerate(runs, 1):
            corpus, names = folder / f"seed-{seed}-{group}-{number}", [fault.name for fault in run]
            if corpus.exists():
                raise SystemExit(f"{corpus} exists: a run must start from an empty corpus")
            findings = fuzz(corpus, seed, seconds, names, *["--huge"] * (group == "huge"))
            pairs = explanations(corpus, names) if findings else set()
            for name in names:
                explained[name] = [each for each in findings if (name, each["id"]) in pairs]
            ids = {id for _, id in pairs}
            unexplained += [each for each in findings if each["id"] not in ids]
    return explained, unexplained


def score_lifecycles(seed, seconds, folder):
    corpus, names = folder / f"seed-{seed}-lifecycle", [fault.name for fault in OF_LIFECYCLES]
    findings = fuzz(corpus, seed, seconds, names, "--op", "lifecycle.*")
    pairs = explanations(corpus, names) if findings else set()
    print(f"{f'seed {seed}':32} found at (s)  findings  fewest steps")
    for name in names:
        own = [each for each in findings if (name, each["id"]) in pairs]
        first = min((f"{each['found_at_s']:5.0f}" for each in own), default="missed")
        print(
            f"{name:32} {first:>12}  {len(own):8}  {min((e['steps'] for e in own), default=0):12}"
        )
    print(f"found: {len({name for name, _ in pairs})} of {len(names)}, as {len(findings)} findings")
    print(f"most steps in any: {max((each['steps'] for each in findings), default=0)}")
    unexplained = {each["id"] for each in findings} - {id for _, id in pairs}
    print(f"findings that no single fault explains: {len(unexplained)}\n", flush=True)


def print_score(seed, explained, unexplained):
    print(f"{f'seed {seed}':32} found at (s)  findings  fewest elements / smallest")
    counts, ratios = [], []
    for fault in (FAULTS[name] for name in explained):
        if not (findings := explained[fault.name]):
            print(f"{fault.name:32} {'missed':>12}")
            continue
        first = min(finding["found_at_s"] for finding in findings)
        elements = min(finding["elements"] for finding in findings)
        size = f"{elements:15} / {fault.smallest}"
        note = "" if any(finding["shrunk"] for finding in findings) else "  not shrunk"
        print(f"{fault.name:32} {first:12.0f}  {len(findings):8}  {size}{note}")
        counts.append(len(findings))
        ratios.append(elements / fault.smallest)
    print(f"found: {len(counts)} of {len(explained)}")
    if counts:
        ids = {each["id"] for findings in (*explained.values(), unexplained) for each in findings}
        print(f"findings in all, per found fault: {len(ids) / len(counts):.2f}")
        print(f"median ratio of elements to smallest: {statistics.median(ratios):.2f}")
    print(f"findings that no single fault explains: {len(unexplained)}")
    for finding in unexplained:
        print(f"  {finding['id']} {finding['kind']}: {finding['call']}")
    print(flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--seconds", type=int, default=300, help="of a run with op faults")
    parser.add_argument("--other-seconds", type=int, default=60, help="for transfers, and --huge")
    parser.add_argument("--lifecycle-seconds", type=int, default=60)
    parser.add_argument("--faults", nargs="+", type=FAULTS.get, default=REPORTED, metavar="NAME")
    parser.add_argument("--only", choices=["ops", "lifecycles"])
    parser.add_argument("--one-per-kernel", action="store_true", help="split the faults over runs")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the corpora and reports")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = chosen.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for seed in chosen.seeds:
            if chosen.only != "lifecycles":
                print_score(seed, *measure(seed, chosen, folder))
            if chosen.only != "ops":
                score_lifecycles(seed, chosen.lifecycle_seconds, folder)
