import json

import pytest
import study_server
from click.testing import CliRunner
from command_line import CREW, ODD_NAMES, fill, hire, means, new, refused, run, scored, write

from cpmkit.cli.main import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hire(*ODD_NAMES)


def said(*arguments, fails=False):
    result = CliRunner().invoke(main, ["study", *arguments], catch_exceptions=False)
    assert bool(result.exit_code) == fails, result.output
    assert study_server.PASSWORD not in result.output
    return result.output


def test_every_command_works_on_a_server_and_a_copy_goes_both_ways():
    if reason := study_server.lacking():
        pytest.skip(reason)
    write("s.toml", CREW)
    with study_server.Server() as server:

        def there(command, *arguments, name="crew", **options):
            return said(command, server.url, *arguments, "--name", name, **options)

        there("new", "s.toml")
        there("new", "s.toml", fails=True)
        there("status", name="other", fails=True)
        assert "--name" in said("status", server.url, fails=True)
        decision = json.loads(there("ask", "a.csv", "--json"))
        fill("a.csv", 0.1, 0.2, 0.3)
        for line in ("tell a.csv", "migrate s.toml", "status", "status --json", "recommend", "history h.csv --all"):
            there(*line.split())
        for line in ("expire 1", "check", "backup b.study", "copy s.study"):
            there(*line.split())
        assert means() == scored(decision, 0.1, 0.2, 0.3)
        assert "exists already" in there("copy", "s.study", fails=True)
        said("copy", "s.study", server.url, "--name", "second")
        there("copy", server.url, "--to-name", "third", name="second")
        assert "1 decision" in there("check", name="third")
        there("copy", server.url, fails=True)
        there("tell", server.url, fails=True)


@pytest.mark.parametrize(
    "line", ["ask s.study URL", "check s.study URL", "history s.study URL", "expire s.study URL", "URL"]
)
def test_a_url_in_the_wrong_place_is_not_repeated(line):
    new()
    said(*line.replace("URL", f"postgresql://shop:{study_server.PASSWORD}@host/db").split(), fails=True)


def test_silence_can_stand_for_a_value():
    new()
    decision = run("ask", "a.csv")
    refused("expire", "1", "--value", "7")
    run("expire", "--older-than", "0", "--value", "0")
    assert means() == scored(decision, 0, 0, 0)
    fill("a.csv", "", 1, "")
    run("tell", "a.csv")
    assert means() == scored(decision, 0, 1, 0)
