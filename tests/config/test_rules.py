from collections import Counter
from itertools import pairwise

import pytest
from command_line import CREW, hire, new, refused, run, write

import cpmkit as ck

PAY = dict(zip("abcdef", (10, 10, 10, 20, 20, 20), strict=True))
BUDGET = '[[rules]]\ntype = "Budget"\nspend = { file = "workers.csv", column = "pay" }\nper_round = 40\n'
RULES = f"""{CREW}{BUDGET}
[[rules]]
type = "quota"
groups = "worker"
at_least = 0.2
slack = 2
[[rules]]
type = "Switching"
cost = 0
max_moves = 1
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("workers.csv", "worker,pay,team\n" + "\n".join(f"{name},{pay},t{pay}" for name, pay in PAY.items()))


def play(rounds):
    with ck.Study.open("s.study") as study, study.transaction():
        for _ in range(rounds):
            decision = study.ask()
            study.tell(decision, [PAY[worker] / 25 for _, worker in decision.items])
        return [set(each) for each in study.history()["items"]]


def test_the_file_s_rules_are_kept_shown_and_changed_by_a_migration():
    new(body=RULES)
    teams = play(20)
    uses = Counter(worker for team in teams for _, worker in team)
    spent = sum(PAY[worker] * count for worker, count in uses.items())
    assert spent <= 800
    assert min(uses[each] for each in PAY) >= 2
    assert max(len(after - before) for before, after in pairwise(teams)) == 1
    budget, quota, _ = run("status")["rules"]
    assert budget["figures"] == {"spent": spent, "left": 800 - spent, "rounds": 20}
    assert quota["figures"]["uses"] == uses
    assert not run("migrate", "s.toml")["changed"]

    write("s.toml", CREW + BUDGET.replace("40", "50"))
    assert run("migrate", "s.toml")["notes"][1:] == [
        "These rules have ended, with their accounts: Quota, Switching.",
        "The rules are: Budget.",
    ]
    play(1)
    figures = run("status")["rules"][0]["figures"]
    assert figures["spent"] + figures["left"] == 850
    write("s.toml", CREW)
    run("migrate", "s.toml")
    assert run("status")["rules"] == []


def test_a_baseline_and_groups_come_from_tables():
    write("team.csv", "Worker;Task\na;audio\nb;images\nc;text")
    quota = '[[rules]]\ntype = "Quota"\ngroups = { file = "workers.csv", column = "team" }\nat_most = 3\n'
    new(body=CREW + quota + '[[rules]]\ntype = "Baseline"\nitems = { file = "team.csv" }')
    assert run("ask")["items"] == [["audio", "a"], ["images", "b"], ["text", "c"]]
    assert run("status")["rules"][0]["figures"]["uses"] == {"t10": 3, "t20": 0}


def test_a_limit_holds_in_every_round_and_migrates():
    limit = '[[limits]]\nweights = { file = "workers.csv", column = "pay" }\nat_most = 40\n'
    new(body=CREW + limit)
    assert max(sum(PAY[worker] for _, worker in team) for team in play(8)) == 40
    write("s.toml", CREW + "[[limits]]\nweights = { d = 1, e = 1, f = 1 }\nat_least = 3")
    assert run("migrate", "s.toml")["changed"]
    assert {worker for _, worker in run("ask")["items"]} == set("def")


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        (BUDGET.replace("Budget", "Budgit"), "rules[1].type: There is no 'Budgit'. Did you mean 'Budget'"),
        (BUDGET.replace("per_round", "per_day"), "rules[1].per_day"),
        (BUDGET.replace("40", "29"), "The Budget cannot be kept"),
        (BUDGET.replace("workers", "some"), "has no row for 'audio->b' and 14 more"),
        ('[[rules]]\ntype = "Quota"\ngroups = "wroker"\nat_least = 0.1', "Did you mean 'worker'"),
        ('[[rules]]\ntype = "Baseline"\nitems = ["audio->a", "text->a"]', "not an action"),
        ('[control]\nitems = ["audio->a", "text->a"]', "control: "),
        ("[[limits]]\nweights = 1", "limits[1]: "),
    ],
)
def test_a_faulty_rule_is_named_and_leaves_no_study(rule, fault):
    write("some.csv", "worker,pay\na,1")
    write("s.toml", CREW + rule)
    assert fault in refused("new", "s.toml")


def test_a_newcomer_needs_a_wage():
    new(body=CREW + BUDGET)
    write("workers.csv", "worker,pay\na,10\nb,10\nc,10\nnew,")
    assert "row 5, column 'pay': There is no number" in refused("migrate", "s.toml")
    hire("a", "b", "c")
    assert "no column 'pay'" in refused("migrate", "s.toml")
