import pytest
from command_line import hire, new, refused, run, write

import cpmkit as ck

TASKS = ["audio", "images", "text"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("workers.csv", "Worker,Team\nana,day\nbo,Day\ncy,night\ndee,")


def options():
    with ck.Study.open("s.study") as study:
        return study.to_learner().options()


@pytest.mark.parametrize("kind", ["auto", "Thompson"])
@pytest.mark.parametrize(
    "groups",
    [
        '{ day = ["ana", "BO"], night = ["audio->cy", ["images", "cy"], "text->cy"] }',
        '{ file = "workers.csv", column = "team" }',
        '[{ file = "names.csv", column = "team", by = "name" }]',
        '{ file = "pairs.csv", column = "team" }',
    ],
)
def test_groups_are_listed_or_read_from_a_column(groups, kind):
    teams = {"ana": "day", "bo": "day", "cy": "night"}
    write("names.csv", "name,team\ncy,night\nana,day\nbo,day")
    write("pairs.csv", "task,worker,team\n" + "\n".join(f"{t},{w},{teams[w]}" for t in TASKS for w in teams))
    new(learner=f'type = "{kind}"\nexplore = 0.5\nhorizon = 60\ngroups = {groups}')
    found = options()
    assert found["groups"] == [{x: [(t, w) for t in TASKS for w in teams if teams[w] == x] for x in ("day", "night")}]
    assert (found["explore"], found["horizon"]) == (0.5, 60)
    assert not run("migrate", "s.toml")["changed"]


def test_a_hire_joins_the_team_that_the_roster_gives():
    new(learner='groups = ["left", { file = "workers.csv", column = "team" }]')
    write("workers.csv", "worker,team\nana,day\nbo,day\neli,night")
    run("migrate", "s.toml")
    assert options()["groups"][1]["night"] == [(task, "eli") for task in TASKS]
    hire("ana", "bo", "cy")
    assert "has no column 'team'" in refused("migrate", "s.toml")


class FirstFew(ck.Feedback):
    def __init__(self, few: int):
        self.few = few

    def view(self, action, probe, dim):
        return ck.SemiBandit().view(action[: self.few], probe, dim)


def test_a_plugin_s_feedback_is_found_by_name():
    name = ck.register_plugin(FirstFew)
    try:
        new('feedback = { type = "first-few", few = 3 }')
        assert len(run("ask")["probes"]) == 3
    finally:
        ck.unregister_plugin(name)
