"""Tests marked `on_device` run in a child process, because a device can never be unregistered."""

import inspect
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from npufuzz.sim.internals import supports_python_devices

ROOT = Path(__file__).parents[2]
SERVER = pytest.StashKey[subprocess.Popen]()


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "on_device(faults=(), options=None, install=True, exit_code=0): "
        "run in a child process that has the software NPU",
    )


def server_of(config):
    if SERVER not in config.stash:
        server = subprocess.Popen(
            [sys.executable, "-m", "tests.sim.forking_server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env={**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
        )
        config.stash[SERVER] = server
        config.add_cleanup(server.communicate)
    return config.stash[SERVER]


def pytest_pyfunc_call(pyfuncitem):
    marker = pyfuncitem.get_closest_marker("on_device")
    if marker is None:
        return None
    if not supports_python_devices():
        pytest.skip("the software NPU needs torch 2.10 or later")
    settings = dict(marker.kwargs)
    expected_code = settings.pop("exit_code", 0)
    parameters = inspect.signature(pyfuncitem.function).parameters
    request = {
        "path": str(pyfuncitem.path),
        "name": pyfuncitem.originalname,
        "arguments": {name: pyfuncitem.funcargs[name] for name in parameters},
        **settings,
    }
    server = server_of(pyfuncitem.config)
    pickle.dump(request, server.stdin)
    server.stdin.flush()
    code, output = pickle.load(server.stdout)
    if code != expected_code:
        pytest.fail(f"the child ended with {code}, not {expected_code}\n{output}", pytrace=False)
    return True
