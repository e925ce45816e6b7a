"""Bills in a study, and budgets and quotas that hold over all its local copies together."""

import os
import signal
from contextlib import ExitStack, suppress
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from study_cases import assert_same_state, drain, launch

import cpmkit as ck

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
PRICE = {"cheap": 1.0, "fair": 4.0, "best": 20.0}
QUALITY = {"cheap": 0.1, "fair": 0.5, "best": 0.9}


def router(*rules):
    return ck.Thompson(ck.make_oracle(ck.TopK(list(PRICE), 1), outcomes=ck.Rewards()), rules=rules, seed=0)


def figures(study):
    return study.standing()[0].figures


def serve(worker, visits):
    names = []
    for _ in range(visits):
        names += (decision := worker.ask()).items
        worker.tell(decision, [QUALITY[names[-1]]])
    return names


def test_a_bill_comes_before_with_or_after_the_values_and_counts_once(place):
    with place.create(router(ck.Budget(None, 6, reserve=100))) as study, place.open() as other:
        before, beside, after = (study.ask(key=key) for key in "abc")
        assert study.tell("a", spent=2)
        assert study.pending() == [before, beside, after]
        study.tell(beside, [1], spent=3)
        study.expire(older_than=timedelta(0), value=0)
        study.migrate(ck.TopK([name for name in (*PRICE, "new") if name != after.items[0]], 1))
        assert study.tell(after, spent=[4])
        assert not study.tell(beside, [1], spent=3)
        for call, fault in [(lambda: study.tell("a", [1], spent=9), "replace"), (lambda: study.cancel("a"), "bill")]:
            with pytest.raises(ck.FeedbackError, match=fault):
                call()
        assert (figures(other)["spent"], other.record("a").values) == (pytest.approx(9), [0])
        assert study.tell("a", spent=9, replace=True)
        assert (figures(other)["spent"], figures(other)["estimated"], other.record("a").spent) == (16, 0, [9])
        assert other.history()["spent"].tolist() == [[9], [3], [4]]
        study.check()


@given(
    st.lists(
        st.tuples(
            st.integers(0, 2), st.sampled_from(["serve"] * 3 + ["sync", "outage", "crash", "close", "migrate", "ask"])
        ),
        max_size=25,
    )
)
def test_the_totals_hold_whatever_becomes_of_the_copies(tmp_path_factory, steps):
    rules = ck.Budget(PRICE, 6, reserve=90), ck.Quota({"low": ["cheap"]}, at_least=0.2, slack=30)
    with ck.Study.create(tmp_path_factory.mktemp("copies") / "study", router(*rules), timeout=0.001) as study:
        workers, served = [study.local_copy(every=None) for _ in range(3)], []
        for number, (who, step) in enumerate(steps):
            if step in ("serve", "ask"):
                with suppress(ck.InfeasibleError):
                    for _ in range(12):
                        served += serve(workers[who] if step == "serve" else study, 1)
                        assert sum(map(PRICE.get, served)) <= 6 * len(served) + 90 + 1e-6
                        assert served.count("cheap") >= 0.2 * len(served) - 30 - 1e-6
            elif step == "sync":
                workers[who].sync()
            elif step == "outage":
                with study.transaction(), suppress(ck.StorageError):
                    workers[who].sync()
            elif step == "migrate":
                study.migrate(half_life=1000 + number)
            else:
                if step == "crash":
                    workers[who]._start_afresh()
                workers[who].close()
                workers[who] = study.local_copy(every=None)
        for each in workers:
            each.close()
        if all(step != "crash" for _, step in steps):
            assert figures(study)["spent"] == pytest.approx(sum(map(PRICE.get, served)))
            assert not any(each.lent for each in study.to_learner().rulebook.accounts)


def test_copies_use_the_budget_well_and_a_replay_agrees(place):
    rules = ck.Budget(PRICE, 6, reserve=90), ck.Quota({"low": ["cheap"]}, at_least=0.1)
    with place.create(router(*rules)) as study:
        with study.local_copy(every=None, seed=1) as one, study.local_copy(every=None, seed=2) as other:
            served = []
            for worker in [one, other] * 10:
                served += serve(worker, 40)
                worker.sync()
            before = study.to_learner().rulebook.snapshot()
            first = study.record(1).values
            study.tell(1, [0], replace=True)
            study.tell(1, first, replace=True)
            assert_same_state(study.to_learner().rulebook.snapshot(), before)
        assert 0.95 * 6 * 800 < figures(study)["spent"] <= 6 * 800 + 90
        # The best mixture has 0.5175.
        assert np.mean([QUALITY[each] for each in served]) > 0.47
        assert served.count("cheap") >= 75


def test_real_spend_binds_a_copy_through_an_outage_and_reaches_it_from_other_workers(in_file):
    with in_file.create(router(ck.Budget(None, 6, reserve=50))) as study:
        with study.local_copy(every=None, seed=0) as asker, study.local_copy(every=None) as other:
            spent = 0.0
            for visit in range(1, 601):
                name = asker.ask(key=str(visit)).items[0]
                spent += PRICE[name]
                (asker if visit <= 300 else other).tell(str(visit), [QUALITY[name]], spent=PRICE[name])
                if visit > 300 and visit % 10 == 0:
                    other.sync()
                    asker.sync()
                assert spent <= 6 * visit + 50 + 20 * 2
        assert figures(study)["spent"] == pytest.approx(spent)


@pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")
def test_forks_do_not_share_a_share_and_a_killed_one_forfeits_its_own(place):
    def child(send):
        send(serve(worker, 30))
        os.kill(os.getpid(), signal.SIGKILL)

    learner = router(ck.Budget(PRICE, 1, reserve=400))
    learner.observe([[name] for name in PRICE], list(QUALITY.values()), counts=1000)
    with place.create(learner) as study, study.local_copy(every=None) as worker:
        served = serve(worker, 1)
        for _ in range(4):
            served += drain(*launch(child))[0]
        served += serve(worker, 30)
        worker.close()
        served += serve(study, 30)
    assert len(served) + 100 < sum(map(PRICE.get, served)) <= len(served) + 400


def test_killed_workers_leave_the_reserve_to_the_others(in_file):
    learner = router(ck.Budget(PRICE, 6, reserve=5000))
    learner.observe([[name] for name in PRICE], list(QUALITY.values()), counts=1000)
    with in_file.create(learner) as study, study.local_copy(every=None, seed=0) as worker:
        served = []
        for _ in range(10):
            served += serve(worker, 1)
            worker._start_afresh()
        for _ in range(30):
            served += serve(worker, 30)
            worker.sync()
    assert 6 * len(served) + 4000 < sum(map(PRICE.get, served)) <= 6 * len(served) + 5000


@pytest.mark.parametrize(
    ("copies", "size", "least", "most"), [(4, 1, 0.08, None), (4, 3, 0.3, 0.3), (9, 1, 0.08, None), (9, 3, 0.25, 0.35)]
)
def test_a_quota_s_default_slack_serves_any_number_of_copies(copies, size, least, most, in_file):
    quota, rng = ck.Quota({each: [each] for each in range(10)}, at_least=least, at_most=most), np.random.default_rng(0)
    learner = ck.Thompson(ck.make_oracle(ck.TopK(10, size), outcomes=ck.Rewards()), rules=[quota], seed=0)
    with in_file.create(learner) as study, ExitStack() as stack:
        workers = [stack.enter_context(study.local_copy(every=None, seed=each)) for each in range(copies)]
        uses = np.zeros(10)
        for visit in range(1, 101):
            decision = (worker := workers[rng.integers(copies)]).ask(key=str(visit))
            assert worker.ask(key=str(visit)) is decision
            worker.tell(decision, decision.action / 10)
            uses[decision.action] += 1
            assert least * visit - 5 - 1e-6 <= uses.min() <= uses.max() <= (most or 1) * visit + 5 + 1e-6
        stack.close()
        assert list(figures(study)["uses"].values()) == uses.tolist()
        assert set(study.history()["status"]) == {"told"}


EACH, FOURS = {each: [each] for each in range(10)}, {each: range(each, 20, 4) for each in range(4)}


@pytest.mark.parametrize("copies", [2, 4])
@pytest.mark.parametrize(
    ("problem", "quota"),
    [
        (ck.TopK(10, 3), ck.Quota(EACH, at_least=0.3)),
        (ck.TopK(10, 3), ck.Quota(EACH, at_most=0.32)),
        (ck.TopK(10, 7), ck.Quota(EACH, at_least=0.7, at_most=0.7)),
        (ck.TopK(20, 5), ck.Quota(FOURS, at_least=1.2, at_most=1.3)),
        (ck.Matching(3, 8), ck.Quota("right", at_least=0.375, at_most=0.375)),
    ],
    ids=["floor", "ceiling", "both", "groups", "matching"],
)
def test_copies_keep_a_tight_quota_through_an_outage_and_refuse_no_visit(problem, quota, copies, tmp_path):
    oracle, rng = ck.make_oracle(problem, outcomes=ck.Rewards()), np.random.default_rng(copies)
    means, groups = rng.random(oracle.dim), 8 if quota.groups == "right" else len(quota.groups)
    uses, learner = np.zeros(groups), ck.Thompson(oracle, rules=[quota], seed=0)
    with ck.Study.create(tmp_path / "study", learner, timeout=0.001) as study, ExitStack() as stack:
        workers = [stack.enter_context(study.local_copy(every=None, seed=each)) for each in range(copies)]
        with ExitStack() as outage:
            for visit in range(1, 161):
                decision = (worker := workers[visit - 1 if visit <= copies else rng.integers(copies)]).ask()
                worker.tell(decision, means[decision.action])
                np.add.at(uses, decision.action % groups, 1)
                assert quota.at_least * visit - 5 - 1e-6 <= uses.min()
                assert uses.max() <= (quota.at_most or 1) * visit + 5 + 1e-6
                if visit == 70:
                    outage.enter_context(study.transaction())
                elif visit < 70 and visit % 3 == 0:
                    worker.sync()
        stack.close()
        assert list(figures(study)["uses"].values()) == uses.tolist()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("copies", [2, 4])
def test_copies_that_come_to_a_used_slack_serve_a_tight_quota_through_an_outage(copies, seed, tmp_path):
    means, oracle = np.random.default_rng(seed).random(10), ck.make_oracle(ck.TopK(10, 3), outcomes=ck.Rewards())
    learner, uses = ck.Thompson(oracle, rules=[ck.Quota(EACH, at_least=0.3)], seed=0), np.zeros(10)

    def visit(workers, count, sync):
        for number in range(count):
            decision = (worker := workers[number % len(workers)]).ask()
            worker.tell(decision, means[decision.action])
            uses[decision.action] += 1
            assert uses.min() >= 0.1 * uses.sum() - 5 - 1e-6
            if sync and number % 3 == 0:
                worker.sync()

    with ck.Study.create(tmp_path / "study", learner, timeout=0.001) as study, ExitStack() as stack:
        visit([study], 100 * (copies == 2), sync=False)
        workers = [stack.enter_context(study.local_copy(every=None, seed=each)) for each in range(copies)]
        visit(workers, 40, sync=True)
        if copies == 4:
            study.migrate(explore=0.9)
            visit(workers, 40, sync=True)
        with study.transaction():
            visit(workers, 60, sync=False)


def test_a_copy_serves_under_a_ceiling_that_no_action_can_reach(tmp_path):
    quota = ck.Quota({name: [name] for name in PRICE}, at_least=0.3, at_most=1e15)
    with ck.Study.create(tmp_path / "study", router(quota)) as study:
        with study.local_copy(every=None) as worker:
            names = serve(worker, 40)
            names += study.ask().items
        assert figures(study)["uses"] == {name: names.count(name) for name in PRICE}
        assert min(map(names.count, PRICE)) >= 0.3 * 41 - 5


def test_visits_that_share_a_key_all_count_once_with_their_own_bills(place, caplog):
    with place.create(router(ck.Budget(None, 6, reserve=100))) as study:
        with study.local_copy(every=None) as one, study.local_copy(every=None) as other:
            for worker, value in ((one, 1), (other, 0)):
                worker.tell(worker.ask(key="same"), [value])
            one.sync()
            sent = other._unsent[:]
            other.sync()
            # As after a commit whose answer was lost.
            other._unsent += sent
            one.tell("same", spent=2)
            other.tell("same", spent=3)
        assert "key of its own" in caplog.text
        assert study.history()[["values", "spent"]].to_numpy().tolist() == [[[1], [2]], [[0], [3]]]
        assert (figures(study)["spent"], figures(study)["rounds"], study.find("same").id) == (5, 2, 1)


@pytest.mark.parametrize("rule", [ck.Switching(0.1), ck.Baseline(["cheap"])], ids=repr)
def test_a_rule_about_one_sequence_is_refused(rule, in_file):
    with in_file.create(router(rule)) as study, pytest.raises(ck.IncompatibleError, match="does not add up"):
        study.local_copy()
