"""A warning reaches someone at a terminal as one plain line."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from cpmkit.cli.main import main


@pytest.mark.filterwarnings("default:Every edge")
def test_a_warning_is_shown_without_source_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("e.csv").write_text("from,to,lanes\na,b,2\nb,c,1\n")
    Path("s.toml").write_text(
        '[problem]\ntype = "Paths"\nfile = "e.csv"\nsource = "a"\ntarget = "c"\n[outcomes]\ntype = "Losses"\n'
    )
    done = CliRunner().invoke(main, ["study", "new", "s", "s.toml"])
    assert done.exit_code == 0, done.output
    (line,) = done.stderr.splitlines()
    assert line.startswith("Warning: Every edge of")
