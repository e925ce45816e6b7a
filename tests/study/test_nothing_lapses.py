"""A migration keeps every rule, option, round and comparison, or names what it cannot keep."""

import numpy as np
import pytest
from study_cases import play

import cpmkit as ck
from cpmkit.study.history.epochs import Epochs
from cpmkit.study.history.ledger import Ledger
from cpmkit.study.replay.moment import PointInTime

EDGES = [("s", "a"), ("a", "t"), ("s", "b"), ("b", "t")]
TURNED = [(v, u) for u, v in EDGES]


def roads(edges, *, directed=False):
    return ck.Paths(edges, "s", "t", directed=directed)


def top(names, k=1):
    return ck.TopK(list(names), k)


@pytest.fixture
def start(in_file):
    def started(problem, backend="auto", **options):
        oracle = ck.make_oracle(problem, outcomes=ck.Losses(), backend=backend)
        return in_file.create(ck.Thompson(oracle, seed=0, **options))

    return started


RESPELLINGS = {
    "turned": (roads(EDGES), [roads(TURNED)]),
    "reordered": (roads(EDGES), [roads(TURNED[::-1])]),
    "back from away": (roads(EDGES), [roads(EDGES[2:]), roads(TURNED)]),
    "to one-way": (roads(TURNED), [roads(EDGES, directed=True)]),
    "to both ways": (roads(TURNED), [roads(TURNED + EDGES, directed=True)]),
    "to two-way": (roads(EDGES, directed=True), [roads(TURNED)]),
}


@pytest.mark.parametrize("case", RESPELLINGS)
@pytest.mark.parametrize("rule", ["some spend", "all spend", "quota"])
def test_a_rule_holds_however_an_edge_comes_to_be_spelt(case, rule, start):
    first, later = RESPELLINGS[case]
    toll = first.labels[0]
    rules = {
        "some spend": [ck.Budget({toll: 10}, 1)],
        "all spend": [ck.Budget([10, 0, 0, 0], 1)],
        "quota": [ck.Quota({"toll": [toll], "other": [first.labels[2]]}, at_most=0.9, slack=1)],
    }[rule]
    study = start(first, rules=rules)
    for problem in later:
        assert study.migrate(problem).added == []
    used = 0
    with study.transaction():
        for _ in range(40):
            decision = study.ask()
            used += (tolled := any("a" in edge for edge in decision.items))
            study.tell(decision, [0.1 if tolled else 0.9] * 2)
    figures = study.standing()[0].figures
    assert 0 < used <= (37 if rule == "quota" else 4)
    assert figures["uses"]["toll"] == used if rule == "quota" else figures["spent"] == 10 * used


def test_two_budgets_a_baseline_options_and_a_control_follow_turned_edges(start):
    rules = [ck.Budget({EDGES[0]: 1}, 5), ck.Budget({EDGES[2]: 2}, 5), ck.Baseline(EDGES[:2]), ck.Switching(0.1)]
    study = start(roads(EDGES), rules=rules, prior=([0.1, 0.2, 0.3, 0.4], 0.2), groups=[{"north": EDGES[:2]}])
    study.control(EDGES[:2], share=0.5)
    play(study, 6)
    before = [each.figures for each in study.standing()], study.gain().rounds, study.predict(EDGES[2:]).mean
    done = study.migrate(roads(TURNED[::-1]))
    study.control(TURNED[:2], share=0.5)
    assert (done.added, done.removed, done.lapsed) == ([], [], [])
    assert [each.figures for each in study.standing()] == [pytest.approx(each) for each in before[0]]
    assert (study.gain().rounds, study.predict(EDGES[2:]).mean) == pytest.approx(before[1:], abs=1e-3)
    assert study.to_learner().to_state()["options"]["groups"] == [{"north": TURNED[1::-1]}]


def test_a_second_road_between_two_nodes_is_new_even_if_it_is_spelt_backwards(start):
    study = start(roads(EDGES))
    study.observe([[EDGES[0]]], [0.5])
    assert study.migrate(roads([TURNED[0], *EDGES])).added == [TURNED[0]]
    assert np.isfinite(study.estimate().mean).tolist() == [False, True, False, False, False]


def test_what_cannot_be_kept_is_named(start):
    rules = [ck.Budget({"a": 1}, 5), ck.Quota({"old": ["c"], "rest": ["a"]}, at_most=0.9), ck.Switching(0.1)]
    study = start(top("abc").subject_to({"a": 1}, at_most=1), rules=rules)
    study.control(["c"])
    named = " ".join(study.migrate(top("abd")).lapsed)
    assert all(each in named for each in ("subject_to", "ended for ['old']", "no spend for ['d']", "old plan"))
    assert "Switching" in study.migrate(rules=rules[:1]).lapsed[-2]


CREW, HIRED = ck.Matching(["x", "y"], ["ana", "bo", "cy"]), ck.Matching(["z", "y", "x"], ["dee", "cy", "bo", "ana"])
PROGRAM = ck.BinaryProgram([[1, 1, 1]], lower=1, upper=2, labels=list("abc"))
GROWN = ck.BinaryProgram([[1, 1, 1, 1]], lower=1, upper=2, labels=list("dcba"))
BAG = ck.Knapsack([4, 3, 2, 1], 4, labels=list("dcba"))
OWN_PROBLEMS = {
    "demand": (CREW, CREW.replace(demand={"y": 2}), HIRED, HIRED.replace(demand={"y": 2})),
    "capacity": (CREW, CREW.replace(capacity={"ana": 2}), HIRED, HIRED.replace(capacity={"ana": 2})),
    "k": (top("abc"), top("abc", 2), top("dcb"), top("dcb", 2)),
    "limit": (
        top("abc", 2),
        top("abc", 2).subject_to({"a": 1, "b": 1}, at_most=1),
        top("dcba", 2).subject_to({"c": 1, "d": 1}, at_most=1),
        top("dcba", 2).subject_to({"c": 1, "d": 1}, at_most=1).subject_to({"a": 1, "b": 1}, at_most=1),
    ),
    "weights": (
        ck.Knapsack([1, 2, 3], 4, labels=list("abc")),
        ck.Knapsack([3, 2, 1], 4, labels=list("abc")),
        BAG,
        ck.Knapsack([4, 1, 2, 3], 4, labels=list("dcba")),
    ),
    "rows": (
        PROGRAM,
        ck.BinaryProgram([[2, 1, 1]], lower=1, upper=2, labels=list("abc")),
        GROWN,
        ck.BinaryProgram([[1, 1, 1, 2]], lower=1, upper=2, labels=list("dcba")),
    ),
    "actions": (
        ck.Explicit([[0], [1], [2]], list("abc")),
        ck.Explicit([[0, 1], [2]], list("abc")),
        ck.Explicit([[0], [1], [2], [3]], list("dcba")),
        ck.Explicit([[2, 3], [1]], list("dcba")),
    ),
    "trip": (roads(EDGES), roads(EDGES).replace(target="a"), roads(TURNED), roads(TURNED).replace(target="a")),
}


@pytest.mark.parametrize("case", OWN_PROBLEMS)
def test_the_log_restates_a_round_s_own_problem_for_the_present_elements(case, start, monkeypatch):
    then, own, now, expected = OWN_PROBLEMS[case]
    study, logged, add = start(then), [], ck.Log.add
    study.tell(decision := study.ask(problem=own), [0.5] * len(decision.probes))
    study.migrate(now)
    monkeypatch.setattr(ck.Log, "add", lambda log, **given: (logged.append(given["problem"]), add(log, **given)))
    assert len(study.log()) == 1
    subsets = [np.flatnonzero(number >> np.arange(now.dim) & 1) for number in range(2**now.dim)]
    assert list(map(logged[0].contains, subsets)) == list(map(expected.contains, subsets))


def test_a_comparison_goes_on_when_a_leaver_is_replaced_and_when_they_return(start):
    study = start(top("abcd", 2))
    for number, (names, plan) in enumerate([("abcd", "ab"), ("acde", "ae"), ("abcde", "ba")], 1):
        study.migrate(top(names, 2))
        study.control(list(plan), share=0.5)
        play(study, 4)
        assert (study.gain().rounds, study.gain().items) == (4 * number, list(plan))
    study.control(list("ac"))
    assert study.gain().rounds == 0


@pytest.mark.parametrize("earlier", [None, {"day": "mon"}])
def test_a_returner_keeps_its_evidence_beside_a_category_that_was_never_told(earlier, start):
    study = start(top("abc"))
    study.tell(study.ask(include=["c"], context=earlier), [0.25])
    study.migrate(top("ab"))
    untold = study.ask(context={"day": "tue", "heat": 3})
    with study.local_copy(every=None) as worker:
        worker.ask(key="visit", context={"day": "wed"})
        assert study.migrate(top("abc")).returned == ["c"]
    assert study.estimate().mean[2] == pytest.approx(0.25)
    study.tell(1, [0.75], replace=True)
    study.tell(untold, [0.5])
    assert (study.estimate().mean[2], study.find("visit").id) == (pytest.approx(0.75), 3)


def count_calls(monkeypatch, kind, name):
    calls, original = [], getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *arguments, **options: calls.append(1) or original(*arguments, **options))
    return calls


def test_explaining_crosses_each_migration_once_at_most(start, monkeypatch):
    study = start(top("abcd"))
    with study.transaction():
        for number in range(12):
            study.tell(last := study.ask(), [number / 12])
            study.migrate(top("abcd" if number % 2 else "abc"))
    before = str(study.explain(last))
    study.tell(1, [1], replace=True)
    crossings = count_calls(monkeypatch, PointInTime, "crossed")
    assert str(study.explain(last)) == before
    assert len(crossings) == 11


def test_a_hire_reads_no_more_epochs_late_than_early(start, monkeypatch):
    study, reads, counts = start(top(range(4))), count_calls(monkeypatch, Epochs, "__getitem__"), []
    with study.transaction():
        for number in range(1, 30):
            reads.clear()
            study.migrate(top(range(number, number + 4)))
            counts.append(len(reads))
    assert counts[-1] == counts[3]


def test_a_random_rota_reads_no_more_epochs_late_than_early(start, monkeypatch):
    rng, study, counts = np.random.default_rng(0), start(top(range(30))), []
    reads = count_calls(monkeypatch, Ledger, "pages")
    with study.transaction():
        for _ in range(30):
            study.tell(study.ask(), [rng.random()])
            reads.clear()
            study.migrate(top(rng.permutation(30)[:20].tolist()))
            counts.append(len(reads))
    assert set(counts[5:]) == {1}
    with ck.Study.open(study.path) as other:
        other.migrate(top(range(30)))
        seen = other.observations().assign(probe=lambda frame: frame["probe"].str[0]).groupby("probe")["value"].mean()
        assert other.estimate().mean[seen.index] == pytest.approx(seen.to_numpy())


def test_who_is_new_and_who_returns_is_right_after_any_migrations_and_rollbacks(start):
    rng, study, seen = np.random.default_rng(0), start(top("ab")), {"a": [], "b": []}
    for turn in range(25):
        names = ["a", *rng.permutation(list("bcdefg"))[: rng.integers(1, 4)].tolist()]
        if turn % 4 == 3:
            with pytest.raises(KeyError), study.transaction():  # noqa: PT012
                study.migrate(top([*names, "y"]))
                study.migrate(top("az"))
                study.migrate(top("ay"))
                raise KeyError
        present, done = list(study.oracle.labels), study.migrate(top(names))
        assert done.added == [each for each in names if each not in seen]
        assert done.returned == [each for each in names if each in seen and each not in present]
        study.observe([[each] for each in names], values := rng.random(len(names)))
        for name, value in zip(names, values, strict=True):
            seen.setdefault(name, []).append(value)
        assert study.estimate().mean == pytest.approx([np.mean(seen[each]) for each in names])
