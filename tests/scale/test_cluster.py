"""A real scheduler and real workers, each in a folder of its own."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.scale.runs import FAULT, SMALL, cases_of
from tests.support import needs_sim, plugin

pytestmark = needs_sim
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def dask(tmp_path_factory):
    """Starts a scheduler, and gives its address, a function that starts a worker, and itself."""
    running = []

    def start(*args):
        folder = tmp_path_factory.mktemp("dask")
        command = [sys.executable, "-m", "dask", *args, *LOOPBACK]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        running.append(subprocess.Popen(command, cwd=folder, start_new_session=True, **quiet))
        return running[-1], folder

    scheduler, folder = start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
    file = folder / "scheduler.json"
    wait_until(lambda: file.exists() and file.read_text().endswith("}"))
    address = json.loads(file.read_text())["address"]
    yield address, lambda *args: start("worker", address, "--nthreads", "2", *args), scheduler
    for process in running:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


def operands_seen(folder):
    log = folder / "seen.log"
    return log.read_text().count("\n") if log.exists() else 0


def test_a_cluster_runs_the_same_cases_though_a_worker_is_killed(cli, dask):
    from distributed import Client

    address, start_worker, _ = dask
    workers = {name: start_worker("--name", name, "--resources", "sim=1") for name in "ab"}
    run = f"fuzz {FAULT} --op nll_loss,mul --max-cases 1200 {SMALL} --json"
    run += f" --import {plugin('overriding')} --import {plugin('counting_copies')}"
    alone = cli(f"{run} --workers 1 --corpus alone")
    with Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)

    # The kill goes by work done, since one worker may be far ahead before the other has started.
    early = operands_seen(Path()) // 10
    killed = []

    def progress(name):
        return operands_seen(workers[name][1])

    def kill_at_work():
        wait_until(lambda: max(map(progress, workers)) > early)
        killed.append(max(workers, key=progress))
        os.killpg(workers[killed[0]][0].pid, signal.SIGKILL)

    (killer := threading.Thread(target=kill_at_work)).start()
    ran = cli(f"{run} --cluster {address}")
    assert not killer.is_alive()

    assert (ran.status, ran.json["problems"]) == (1, [])
    assert cases_of(ran.json) == cases_of(alone.json) and ran.json["ops"] == alone.json["ops"]
    cards = ran.json["by_target"]["sim"]["cards"]
    # The killed worker may not have finished a unit.
    assert cards.get(f"{killed[0]}/sim:0", 0) < sum(cards.values()) / 2
    assert [(f["id"], f["hits"]) for f in ran.findings] == [
        (f["id"], f["hits"]) for f in alone.findings
    ]
    assert Path(ran.findings[0]["path"]).exists()
    assert not any((folder / "corpus").exists() for _, folder in workers.values())

    refused = cli(f"fuzz --target sim --target-option chip=none --cluster {address}")
    assert refused.status == 2 and "unknown chip" in refused.err


@pytest.mark.parametrize(
    ("victim", "limit", "cause"),
    [
        ("scheduler", "--max-cases 100000", "the Dask scheduler is gone"),
        ("worker", "--max-time 30s", "the cluster has no sim left"),
    ],
)
def test_a_run_that_loses_its_cluster_is_not_green(cli, dask, victim, limit, cause):
    address, start_worker, scheduler = dask
    worker, folder = start_worker("--resources", "sim=2")

    def kill_at_work():
        wait_until((folder / "seen.log").exists)
        time.sleep(5)
        os.killpg((worker if victim == "worker" else scheduler).pid, signal.SIGKILL)

    (killer := threading.Thread(target=kill_at_work)).start()
    run = f"fuzz --target sim --op mul {limit} {SMALL} --cluster {address} --json"
    ran = cli(f"{run} --import {plugin('overriding')} --import {plugin('counting_copies')}")
    killer.join()
    assert ran.status == 2 and cause in ran.json["problems"][0]
    assert not ran.json["by_target"]["sim"]["set_aside"]


def test_a_cluster_needs_a_target(cli):
    ran = cli("fuzz --cluster tcp://127.0.0.1:1")
    assert ran.status == 2 and "needs --target" in ran.err


def test_a_malformed_address_is_named_at_once():
    command = [sys.executable, "-m", "npufuzz", "fuzz", "--target", "sim", "--cluster", "127.0.0.1"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert ran.returncode == 2 and "missing port" in ran.stderr and "Traceback" not in ran.stderr
