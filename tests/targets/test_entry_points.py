import pytest

from tests.support import install_entry_points


@pytest.fixture(autouse=True)
def vendor(tmp_path, monkeypatch):
    (tmp_path / "vendor_setup.py").write_text("def start():\n    raise OSError('no driver')")
    entries = {"broken": "vendor_setup:start", "hollow": "vendor_setup"}
    install_entry_points(tmp_path, monkeypatch, "npufuzz.targets", **entries)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("broken", "vendor_setup:start: OSError: no driver"),
        ("hollow", "vendor_setup registers no torch device"),
    ],
)
def test_a_bad_entry_point_is_named(cli, target, cause):
    ran = cli("check abs(float32[2]) --target", target)
    assert ran.status == 2 and cause in ran.err


def test_it_leaves_other_targets_alone(cli):
    assert cli("check abs(float32[2]) --target cpu").status == 0
