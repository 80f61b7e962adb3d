import re
from pathlib import Path

import pytest
import typer

from npufuzz.cli import app

COMMANDS = typer.main.get_command(app).commands


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_is_whole_at_80_columns(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    Path("npufuzz.toml").write_text("a broken file must not hide the help")
    text = cli(f"{command} --help").out
    assert max(map(len, text.splitlines())) <= 80
    assert not re.search(r"<[\w\[\]]+>|…|[a-z,]\.\.\.$", text, re.MULTILINE)
    params = [each for each in COMMANDS[command].params if not each.hidden] if command else ()
    flags = {flag for each in params for flag in (*each.opts, *each.secondary_opts)}
    assert {flag for flag in flags if flag.startswith("--")} <= set(text.split())
