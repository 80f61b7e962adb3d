import os
import subprocess
import sys
import zipfile

from tests.support import ROOT


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packages = {name.split("/")[0] for name in wheel.namelist() if "dist-info" not in name}
        wheel.extractall(tmp_path / "site")
    assert packages == {"npufuzz", "npufuzz_strategies"}

    program = """
import sys, npufuzz.cli, npufuzz_strategies as strategies
assert "site" in npufuzz.__file__ and "site" in strategies.__file__
try:
    npufuzz.cli.main()
finally:
    print("parent imported torch:", "torch" in sys.modules)
"""
    (work := tmp_path / "work").mkdir()
    command = [sys.executable, "-c", program, "smoke", "--target", "cpu", "--max-cases", "100"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    ran = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "parent imported torch: False" in ran.stdout
    assert not list(work.iterdir())
