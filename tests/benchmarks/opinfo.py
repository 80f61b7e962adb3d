"""Score the samples of PyTorch's OpInfo database on the faults that recall.py scores.

Each fault is planted alone, in its own process, and meets the OpInfos of its own ops, in every
dtype. It is found if a sample disagrees with the CPU, and agrees when no fault is planted. With
`--every-opinfo` it meets all that reach its kernels, which takes hours: most gradients call `add`.
"""

import argparse
import dataclasses
import multiprocessing
import re
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import opinfo_checks as checks
import torch
from reported_faults import REPORTED, kernels_of
from torch.testing._internal.common_methods_invocations import op_db

from npufuzz.sim import device
from npufuzz.sim.settings import Options

OPS = {
    op.full_name: op for op in op_db if checks.dtypes_of(op) and not op.has_nondeterministic_output
}
CRASH = "a crash"
# The OpInfos of the kernels whose names differ from theirs.
OWN_OPINFOS = {
    "nll_loss": r"nll_loss|cross_entropy",
    "_embedding_bag": r"embedding_bag",
    "convolution": r"conv(_transpose)?[12]d",
    "upsample_linear": r"interpolate\.linear",
    "copy": r"to|clone|contiguous|expand_copy",
}

# In a device's process: the faults whose kernels have run since this was last cleared.
reached = set()


def watched(fault, *, is_planted):
    def wrapper(kernel, call):
        reached.add(fault.name)
        return fault.wrapper(kernel, call) if is_planted else kernel(call)

    return dataclasses.replace(fault, wrapper=wrapper)


class Device:
    """A process that has the software NPU, and is started again after a crash."""

    def __init__(self, faults):
        self.faults, self.pool = faults, None

    def install(self):
        device.register(Options(), self.faults)
        # As PyTorch's suites switch TF32 off.
        torch.npu.conv.allow_hf32 = False

    def ask(self, function, *args):
        context = multiprocessing.get_context("fork")
        self.pool = self.pool or ProcessPoolExecutor(1, context, self.install)
        try:
            return self.pool.submit(function, *args).result()
        except BrokenProcessPool:
            self.close()
            return {CRASH}

    def close(self):
        if self.pool:
            self.pool.shutdown()
        self.pool = None


def faults_reached(name, dtype, variant):
    op, names = OPS[name], set()
    for sample in checks.samples_of(op, dtype, variant):
        reached.clear()
        checks.outcome(op, variant, checks.arguments_of(getattr(sample, "sample_input", sample)))
        names |= reached
    return names


def failing_samples(name, dtype, variant, only=None):
    """Their numbers: among `only`, or else among those that reach the planted fault."""
    op, failing = OPS[name], set()
    for number, sample in enumerate(checks.samples_of(op, dtype, variant)):
        if only is not None and number not in only:
            continue
        arguments = checks.arguments_of(getattr(sample, "sample_input", sample))
        try:
            host_arguments = checks.on_host(arguments)
        except RuntimeError:
            continue
        reached.clear()
        actual = checks.outcome(op, variant, arguments)
        if only is None and not reached and not isinstance(actual, Exception):
            continue
        if variant == "error":
            passes = isinstance(actual, sample.error_type)
        else:
            passes = checks.agrees(actual, checks.outcome(op, variant, host_arguments))
        if not passes:
            failing.add(number)
    return failing


def is_own(name, fault):
    patterns = (
        next((own for start, own in OWN_OPINFOS.items() if kernel.startswith(start)), kernel)
        for kernel in kernels_of(fault)
    )
    return any(re.fullmatch(rf"(nn\.functional\.)?({each})(\.\w+)?", name) for each in patterns)


def survey(correct, names):
    """For each fault, the OpInfos that reach its kernels, and whether their forward calls do."""
    reach = defaultdict(dict)
    for name in names:
        op = OPS[name]
        usual = checks.usual_dtype(op)
        probes = [(usual, v) for v in checks.variants_of(op, usual) if "non-contiguous" not in v]
        if usual != torch.int64 and torch.int64 in checks.dtypes_of(op):
            probes.append((torch.int64, "plain"))
        for dtype, variant in probes:
            for fault in correct.ask(faults_reached, name, dtype, variant):
                reach[fault][name] = reach[fault].get(name) or variant != "gradient"
    return reach


def witness(fault, reach, faulty, correct):
    """The first sample that shows the fault, in words, or None."""
    for name in sorted(reach, key=lambda name: not is_own(name, fault)):
        for dtype in checks.dtypes_of(OPS[name]):
            for variant in checks.variants_of(OPS[name], dtype):
                if not reach[name] and "gradient" not in variant:
                    continue
                if not (failing := faulty.ask(failing_samples, name, dtype, variant)):
                    continue
                anyway = correct.ask(failing_samples, name, dtype, variant, failing)
                if CRASH not in anyway and failing - anyway:
                    return f"{name}, {dtype}, {variant}, sample {min(failing - anyway)}"
    return None


def main(names, every_opinfo):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    faults = [fault for fault in REPORTED if fault.name in names]
    correct = Device([watched(fault, is_planted=False) for fault in faults])
    wanted = [name for name in OPS if every_opinfo or any(is_own(name, f) for f in faults)]
    reach, found = survey(correct, wanted), 0
    for fault in faults:
        met = {n: f for n, f in reach[fault.name].items() if every_opinfo or is_own(n, fault)}
        faulty = Device([watched(fault, is_planted=True)])
        shown = witness(fault, met, faulty, correct)
        faulty.close()
        found += shown is not None
        verdict = f"found by {shown}" if shown else "missed"
        print(f"{fault.name:32} {len(met):3} OpInfos  {verdict}", flush=True)
    correct.close()
    print(f"found: {found} of {len(faults)}")


if __name__ == "__main__":
    every = [fault.name for fault in REPORTED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", nargs="+", choices=every, default=every, metavar="NAME")
    parser.add_argument("--every-opinfo", action="store_true")
    chosen = parser.parse_args()
    main(chosen.faults, chosen.every_opinfo)
