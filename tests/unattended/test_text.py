"""Bytes that are not UTF-8, from a device, a path or an argument."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

from tests.support import ROOT, plugin
from tests.unattended.support import ALL_REPORTS, CLEAN, FUZZ, REPORTS, report

BYTE, SPELT = "\udcff", r"\udcff"
GARBLED = f"{FUZZ} --max-cases 32 --import {plugin('unattended_ops')}"


def test_an_error_with_such_a_byte_is_one_finding_from_its_run_to_its_script(cli):
    ran = cli(f"{GARBLED} --op neg_garbled {ALL_REPORTS}")
    (found,) = report()["findings"]
    assert ran.status == 1 and found["detail"] == f"RuntimeError: bad {SPELT} byte"
    assert SPELT in ran.out and all(SPELT in Path(name).read_text() for name in REPORTS.values())
    ElementTree.parse("r.xml")
    (again,) = cli(f"{GARBLED} --op neg_garbled --json").findings
    assert again["stored"] and again["id"] == found["id"]
    script = cli("show --script --import", plugin("unattended_ops"), found["id"]).out
    assert SPELT in script and compile(script, "repro.py", "exec")


def test_a_kernel_may_print_such_a_byte(cli):
    ran = cli(f"{GARBLED} --op neg_prints --json")
    assert (ran.status, ran.json["compared"]) == (0, 32)


def test_paths_and_a_devices_name_may_hold_such_a_byte(cli):
    shutil.copy(plugin("unattended_ops"), f"ops{BYTE}.py")
    Path("name.py").write_text(f"import platform\nplatform.machine = lambda: {BYTE!r}")
    Path(f"{BYTE}.toml").touch()
    paths = f"--import ops{BYTE}.py --import name.py --corpus {BYTE} --config {BYTE}.toml"
    ran = cli(f"{FUZZ} --max-cases 32 --op neg_garbled {paths} {ALL_REPORTS}")
    (found,) = report()["findings"]
    assert ran.status == 1 and Path(found["path"]).exists() and found["record"]["device"] == SPELT
    assert all(f"{SPELT}.toml" in Path(name).read_text() for name in ("r.md", "r.html"))
    assert cli(f"list --corpus {BYTE}").status == 0
    assert cli(f"merge r.json {BYTE} --import ops{BYTE}.py --markdown m.md").status == 1


def test_an_acceptance_may_hold_such_a_byte(cli):
    shutil.copytree(ROOT / "tests/samples/corpus-3", "corpus")
    for _ in range(2):
        assert cli("accept --all --reason", f"see {BYTE}").status == 0
    assert f"see {SPELT}" in cli("show 924a8f2449bf").out
    assert cli(f"accept 924a8f2449bf --reason x --device {BYTE} --target {BYTE}").status == 0
    assert cli("list").status == 0


def test_any_other_argument_with_such_a_byte_is_bad_input(cli):
    for command in (
        *(f"{CLEAN} {flag} {BYTE}" for flag in ("--op", "--import", "--target", "--dtype")),
        f"{CLEAN} --target-option {BYTE}={BYTE}",
        f"replay --target cpu {BYTE}",
        f"check --target cpu abs({BYTE})",
        f"check --target cpu gelu(float32[2],approximate='{BYTE}')",
    ):
        ran = cli(f"{command} {ALL_REPORTS}")
        assert ran.status == 2, (command, ran.err)
