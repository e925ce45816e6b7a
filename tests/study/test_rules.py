"""Rules in a study: counted once for each decision, whoever made it, and changed while it runs."""

from collections import Counter
from itertools import pairwise

import pytest
from study_cases import WORKERS, answer, crew, on_crew, play, wrong_answer

import cpmkit as ck
from cpmkit.saving.packing import pack

PAY = {label: {"ana": 1, "Zoë": 2, "007": 3, "bo": 6}[label[1]] for label in crew().labels}
OLD = [("audio", "ana"), ("text", "bo")]


def rules():
    return [ck.Budget(PAY, 6, reserve=4), ck.Quota("right", at_least=0.2, slack=3), ck.Switching(0.05, max_moves=1)]


def figures(player):
    return [each.figures for each in player.standing()]


@pytest.mark.parametrize(
    "build",
    [
        lambda: ck.Thompson(on_crew(), seed=0, rules=rules()),
        lambda: ck.FPL(on_crew(), seed=0, rules=rules()),
        lambda: ck.Thompson(on_crew(), seed=0, rules=[ck.Baseline(OLD, tolerance=0.3)]),
    ],
    ids=["Thompson", "FPL", "Baseline"],
)
def test_rules_stand_as_the_learners_own_after_reopening_and_a_replay(build, in_file):
    twin = build()
    in_file.create(twin).close()
    for _ in range(12):
        with in_file.open() as study:
            assert play(study, 2, lag=1) == play(twin, 2, lag=1)
    with in_file.open() as study:
        assert pack(study.to_learner().to_state()) == pack(twin.to_state())
        first = study.record(1).decision
        study.tell(first, wrong_answer(first), replace=True)
        study.tell(first, answer(first), replace=True)
        assert figures(study) == figures(twin)


def test_rules_are_changed_and_migrated_by_label_in_a_running_study(in_file):
    with in_file.create(ck.Thompson(on_crew(), seed=0)) as study:
        play(study, 5)
        assert study.standing() == []
        assert study.migrate(rules=rules()).changed
        assert not study.migrate(rules=rules()).changed
        study.ask_many(10)
        study.migrate(crew(WORKERS[::-1][1:]))
        study.ask_many(10)
        with pytest.raises(ck.InputError, match="does not say what"):
            study.migrate(crew([*WORKERS, "star"]))
        with pytest.raises(ck.InfeasibleError):
            study.migrate(rules=[ck.Budget(1, 1)])
        study.migrate(crew(), rules=[ck.Budget(PAY, 4)])
        study.ask_many(10)
        study.tell(6, [0.5, 0.5])
        spent = sum(PAY[item] for items in study.history()["items"][5:] for item in items)
        assert figures(study) == [{"spent": spent, "left": pytest.approx(20 * 6 + 10 * 4 - spent), "rounds": 30}]
        study.migrate(rules=None)
        assert study.standing() == []


def test_a_live_control_keeps_the_rules_and_counts_for_them(in_file):
    with in_file.create(ck.Thompson(on_crew(), seed=0, rules=rules())) as study:
        with pytest.warns(UserWarning, match="spends 7 a round, and the Budget adds 6. With max_moves=1"):
            study.control(OLD, share=0.5)
        played = [set(items) for _, items, _ in play(study, 80)]
        uses, spent = Counter(), 0
        for rounds, items in enumerate(played, 1):
            uses.update(worker for _, worker in items)
            spent += sum(map(PAY.get, items))
            assert spent <= 6 * rounds + 4
            assert all(uses[worker] >= 0.2 * rounds - 3 for worker in WORKERS)
        assert all(len(after - before) <= 1 for before, after in pairwise(played))
        assert figures(study)[0]["spent"] == spent
        assert min((gain := study.gain()).controlled, gain.unplayable) > 0


def test_a_local_copy_refuses_a_rule_about_one_sequence_also_when_it_comes_later(in_file):
    with in_file.create(ck.Thompson(on_crew(), seed=0)) as study, study.local_copy(every=None) as worker:
        decision = worker.ask()
        study.migrate(rules=rules())
        worker.sync()
        for call in (study.local_copy, worker.ask):
            with pytest.raises(ck.IncompatibleError, match=r"has a Switching.*Study\.ask_many"):
                call()
        worker.tell(decision, [1, 0])
        worker.sync()
        assert study.record(1).values == [1, 0]
