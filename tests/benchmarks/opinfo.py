"""Score the samples of PyTorch's OpInfo database on the faults that recall.py scores.

Each fault is planted alone, in its own process, and meets the OpInfos that reach its kernels, in
every dtype. It is found if a sample disagrees with the CPU, and agrees when no fault is planted.
"""

import argparse
import dataclasses
import multiprocessing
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


def survey(correct):
    """For each fault, the OpInfos that reach its kernels, and whether their forward calls do."""
    reach = defaultdict(dict)
    for name, op in OPS.items():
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
    kernels = kernels_of(fault)
    for name in sorted(reach, key=lambda name: not any(kernel in name for kernel in kernels)):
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


def main(names):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    faults = [fault for fault in REPORTED if fault.name in names]
    correct = Device([watched(fault, is_planted=False) for fault in faults])
    reach, found = survey(correct), 0
    for fault in faults:
        faulty = Device([watched(fault, is_planted=True)])
        shown = witness(fault, reach[fault.name], faulty, correct)
        faulty.close()
        found += shown is not None
        verdict = f"found by {shown}" if shown else "missed"
        print(f"{fault.name:32} {len(reach[fault.name]):3} OpInfos  {verdict}", flush=True)
    correct.close()
    print(f"found: {found} of {len(faults)}")


if __name__ == "__main__":
    every = [fault.name for fault in REPORTED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", nargs="+", choices=every, default=every, metavar="NAME")
    main(parser.parse_args().faults)
