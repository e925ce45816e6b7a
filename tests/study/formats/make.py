"""Writes the files of the present format version beside this script, with a record of what they know.

Run it once for each new version. Files of a released version must stay as they are: they prove that it still opens.
"""

import json
import sys
from pathlib import Path

import cpmkit as ck
from cpmkit.learners._stochastic import StochasticLearner
from cpmkit.study.saving import FORMAT_VERSION

HERE = Path(__file__).resolve().parent


def knowledge(player):
    known = {"rounds": player.rounds, "pending": [each.id for each in player.pending()], "best": player.recommend()}
    if isinstance(player, ck.Study | StochasticLearner):
        known["payoff"] = player.predict(known["best"]).mean
    return known


def main():
    sys.path.insert(0, str(HERE.parents[1]))
    from study_cases import LEARNERS, WORKERS, answer, crew, play, wrong_answer

    folder = HERE / f"version-{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    recorded = {}
    for name, build in LEARNERS.items():
        play(learner := build(), 80, lag=2)
        ck.save(learner, folder / f"{name}.learner")
        recorded[f"{name}.learner"] = knowledge(learner)

    (folder / "crew.study").unlink(missing_ok=True)
    with ck.Study.create(folder / "crew.study", LEARNERS["Thompson"](), notes={"columns": ["task", "worker"]}) as study:
        study.observe([[("audio", "ana")]], [0.5], key="old log")
        first = study.ask(key="first")
        study.tell(first, wrong_answer(first))
        study.expire([study.ask()])
        play(study, 20)
        study.tell(first, answer(first), replace=True)
        study.ask(key="still out")
        study.migrate(crew([*WORKERS[1:], "star"]))
        play(study, 5)
        recorded["crew.study"] = knowledge(study)
    lines = [f"  {json.dumps(name)}: {json.dumps(known)}" for name, known in recorded.items()]
    (folder / "knowledge.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
