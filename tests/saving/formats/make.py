"""Writes the files that the present format version lacks beside this script, with a record of what they know.

Files of a released version must stay as they are: they prove that it still opens.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import cpmkit as ck
from cpmkit.saving.files import FORMAT_VERSION

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1]))

from format_cases import CASES, FEATURES, LAST_STEPS, RULES, TEAM, contents, in_situations, measurements, on_slate  # noqa: E402
from study_cases import WORKERS, answer, crew, on_crew, play, wrong_answer  # noqa: E402
from study_server import Server  # noqa: E402


def knowledge(player):
    known = {"rounds": player.rounds, "pending": [each.id for each in player.pending()], "best": player.recommend()}
    try:
        known["payoff"] = player.predict(known["best"]).mean
        known["measured"] = np.flatnonzero(np.isfinite(player.estimate().mean)).tolist()
    except ck.IncompatibleError:
        # Without means to show, the decisions to come stand for what it knows.
        known["next"] = [items for _, items, _ in play(player, 8, lag=2)]
    return known


def write_learner(path):
    play(learner := CASES[path.stem](), 80, lag=2)
    ck.save(LAST_STEPS.get(path.stem, lambda same: same)(learner), path)
    return knowledge(learner)


def write_crew(path, case="Thompson"):
    with ck.Study.create(path, CASES[case](), notes={"columns": ["task", "worker"]}) as study:
        study.observe([[("audio", "ana")]], [0.5], key="old log")
        first = study.ask(key="first")
        study.tell(first, wrong_answer(first))
        study.expire([study.ask()])
        play(study, 20)
        study.tell(first, answer(first), replace=True)
        study.ask(key="still out")
        study.migrate(crew([*WORKERS[1:], "star"]))
        play(study, 5)
        return knowledge(study)


def write_contexts(path):
    with ck.Study.create(path, CASES["Thompson-contexts"]()) as study:
        study.observe([[("audio", "ana")]], [0.5], key="old log", features=FEATURES / 2)
        for turn in range(20):
            decision = study.ask(features=FEATURES + turn / 100)
            if turn != 17:
                study.tell(decision, answer(decision))
        return knowledge(study)


def write_by_command(path):
    """The daily job's study, with a log that was imported, grew and was imported again, and a sheet that is out."""
    script = """
        cpmkit study new crew.study crew.toml
        python office.py tables
        head -n 31 last-quarter.csv > grown.csv
        head -n 21 grown.csv > log.csv
        cpmkit study import crew.study log.csv
        cp grown.csv log.csv
        cpmkit study import crew.study log.csv
        for day in 1 2 3; do cpmkit study ask crew.study day-$day.csv --key day-$day; done
        for day in 1 2; do python office.py score day-$day.csv; cpmkit study tell crew.study day-$day.csv; done
    """
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HERE.parents[2] / "docs" / "examples" / "daily-job", folder, dirs_exist_ok=True)
        subprocess.run(["bash", "-ec", script], cwd=folder, check=True)
        shutil.copy(Path(folder, "crew.study"), path)
        shutil.copy(Path(folder, "log.csv"), path.with_name("commands-log.csv"))
        shutil.copy(Path(folder, "day-3.csv"), path.with_name("commands-sheet.csv"))
    with ck.Study.open(path) as study:
        return knowledge(study)


def write_reports(path):
    """Counts, a total in place of single values, and a sum that holds an element which has left."""
    with ck.Study.create(path, CASES["Thompson"]()) as study:
        play(study, 10)
        counted, summed = study.ask(), study.ask()
        study.tell(counted, answer(counted), counts=[10, 3])
        study.tell(summed, total=sum(answer(summed)))
        study.observe([[("audio", "ana"), ("text", "bo")]], [0.9], counts=4)
        study.migrate(crew(WORKERS[1:]))
        study.ask()
        return knowledge(study)


def write_serving(path):
    """A batch, situations, rules, a live control, recorded chances, silence taken for 0, and a late click."""
    with ck.Study.create(path, ck.Thompson(on_crew(), seed=1, rules=[ck.Budget(1, 3)])) as study:
        study.tell_many((each, answer(each)) for each in study.ask_many(6, key="batch"))
        study.keeps_chances = True
        study.control(TEAM, share=0.3)
        play(in_situations(study), 10)
        study.expire([silent := study.ask()], value=0)
        study.tell(silent, clicked=silent.items[:1])
        return knowledge(study)


def write_merges(path):
    """Two local copies, with clicks that come by key, after silence was taken for 0, and across a migration."""
    with ck.Study.create(path, CASES["Thompson-cascade"]()) as study:
        with study.local_copy(every=None, seed=1) as one, study.local_copy(every=None, seed=2) as other:
            shown = [one.ask(key=f"visit {number}") for number in range(12)]
            for number in range(0, 12, 3):
                other.tell(f"visit {number}", clicked=shown[number].items[number % 2 :][:1])
            one.sync()
            other.sync()
            study.expire(study.pending()[:5], value=0)
            other.tell("visit 1", clicked=shown[1].items[:1])
            other.sync()
            one.tell(one.ask(key="before the migration"), clicked=[])
            study.migrate(on_slate(ck.Cascade(), "abcdf").problem)
        play(study, 5)
        return knowledge(study)


def write_rules(path, name=None):
    """Every rule, and a control that has ended, while a worker leaves and comes back."""
    learner = ck.Thompson(on_crew(), seed=1, rules=[*RULES, ck.Baseline(TEAM, tolerance=0.5)])
    with ck.Study.create(path, learner, name=name, max_open=50, notes={"owner": "Zoë"}) as study:
        study.control(TEAM, share=0.4)
        play(study, 14)
        study.migrate(crew(["ana", "Zoë", "bo"]))
        play(study, 10)
        study.tell(3, wrong_answer(study.record(3).decision), replace=True)
        study.migrate(crew(), rules=[*RULES, ck.Baseline(TEAM, tolerance=0.5)])
        play(study, 10)
        study.control(None)
        study.ask(key="still out")
        return knowledge(study)


def write_situations(path):
    """Contexts under sums, also in a log, while a worker leaves and comes back."""
    with ck.Study.create(path, ck.Thompson(on_crew(ck.FullBandit()), seed=1, half_life=50)) as study:
        study.observe([TEAM, TEAM[:1]], [0.9, 0.4], contexts=[{"heat": 1, "sky": "a"}, {"heat": 2, "sky": "b"}])
        in_situations(study).migrate(crew(["ana", "Zoë", "bo"]))
        in_situations(study).migrate(crew())
        return knowledge(study)


def write_dump(path):
    with Server() as server:
        known = write_rules(server.url, "shop")
        path.write_text(server.dump("cpmkit_shop"), encoding="utf-8")
        return known


def read_back(path):
    """Return what this release finds in a file."""
    if path.suffix == ".sql":
        with Server() as server:
            server.execute(path.read_text(encoding="utf-8"))
            with ck.Study.open(server.url, name="shop") as study:
                return contents(study) | {"means": measurements(study)}
    player = ck.load(path) if path.suffix == ".learner" else ck.Study.open(path)
    return contents(player) | {"means": measurements(player)}


def add_to(record, find):
    recorded = json.loads(record.read_text()) if record.exists() else {}
    recorded |= {name: find(record.with_name(name)) for name in WRITERS if name not in recorded}
    lines = [f"  {json.dumps(name)}: {json.dumps(known)}" for name, known in recorded.items()]
    record.write_text("{\n" + ",\n".join(lines) + "\n}\n")


WRITERS = {f"{name}.learner": write_learner for name in CASES} | {
    "crew.study": write_crew,
    "sums.study": lambda path: write_crew(path, "Thompson-totals"),
    "contexts.study": write_contexts,
    "reports.study": write_reports,
    "serving.study": write_serving,
    "commands.study": write_by_command,
    "merges.study": write_merges,
    "rules.study": write_rules,
    "situations.study": write_situations,
    "server.sql": write_dump,
}

if __name__ == "__main__":
    folder = HERE / f"version-{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    add_to(folder / "knowledge.json", lambda path: WRITERS[path.name](path))
    add_to(folder / "contents.json", read_back)
