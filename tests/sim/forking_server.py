"""Imports torch once, then runs each requested test in a fresh fork that has the device."""

import os
import pickle
import runpy
import signal
import sys
import tempfile
import traceback

import pytest  # noqa: F401  (every test module imports it)
import torch

import npufuzz.sim

PATIENCE_SECONDS = 120


def run_test(path, name, arguments, faults=(), options=None, install=True):
    signal.alarm(PATIENCE_SECONDS)
    if install:
        npufuzz.sim.install(faults, options)
    runpy.run_path(path)[name](**arguments)


def in_fork(request):
    """The fork's exit code, negative for a signal, and all that it printed."""
    with tempfile.TemporaryFile() as output:
        pid = os.fork()
        if pid == 0:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            code = 0
            try:
                run_test(**request)
            except BaseException:
                traceback.print_exc()
                code = 1
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        output.seek(0)
        return code, output.read().decode(errors="replace")


def serve():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(in_fork(request), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    serve()
