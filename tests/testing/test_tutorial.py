"""The files of the plugin tutorial, put into an empty folder, are a plugin that passes the contract suites."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "plugins.md"
FILE_BLOCK = re.compile(r"^```\w+\n# (\w+\.(?:py|toml))\n(.*?)^```", re.DOTALL | re.MULTILINE)


def test_the_tutorials_files_make_a_working_plugin(tmp_path):
    for name, text in FILE_BLOCK.findall(PAGE.read_text(encoding="utf-8")):
        with (tmp_path / name).open("a", encoding="utf-8") as file:
            file.write(text)
    # What pip would write, without touching this environment.
    project = tomllib.loads((tmp_path / "pyproject.toml").read_text())["project"]
    info = tmp_path / "cpmkit_breaks-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    entries = [f"{name} = {module}" for name, module in project["entry-points"]["cpmkit"].items()]
    (info / "entry_points.txt").write_text("\n".join(["[cpmkit]", *entries]))

    def run(*arguments):
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}, "text": True}
        done = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, check=False, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert int(re.search(r"(\d+) passed", run("pytest", "-q"))[1]) > 60
    run("cpmkit", "study", "new", "breaks.study", "study.toml")
    assert re.search(r"\d\dh", run("cpmkit", "study", "ask", "breaks.study"))
