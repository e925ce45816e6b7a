"""One learner in several threads, in copies, and across a fork."""

import copy
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cpmkit as ck

SPEND = np.arange(6.0)


@pytest.fixture(autouse=True)
def _restless_threads():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def learner_of(kind=ck.Thompson, **options):
    return kind(ck.make_oracle(ck.TopK(6, 2), outcomes=ck.Rewards()), seed=0, **options)


def play(learner, rounds):
    decisions = []
    for number in range(rounds):
        decisions += (made := learner.ask_many(2) if number % 10 == 0 else [learner.ask()])
        for decision in made:
            learner.tell(decision, decision.action / 5)
    return decisions


@pytest.mark.parametrize("kind", [ck.Thompson, ck.FPL])
def test_threads_get_each_id_once_and_keep_within_the_budget(kind):
    learner = learner_of(kind, rules=[ck.Budget(SPEND, 4)])
    with ThreadPoolExecutor(4) as pool:
        decisions = [each for made in pool.map(play, [learner] * 4, [100] * 4) for each in made]
    decisions.sort(key=lambda each: each.id)
    spent = np.cumsum([SPEND[each.action].sum() for each in decisions])
    assert [each.id for each in decisions] == list(range(1, 441))
    assert (spent <= 4 * np.arange(1, 441)).all()
    assert (learner.standing()[0].figures["spent"], learner.pending()) == (spent[-1], [])


def test_of_threads_that_tell_one_decision_only_one_is_heard():
    learner = learner_of()
    decisions = learner.ask_many(500)

    def heard(_):
        count = 0
        for decision in decisions:
            try:
                learner.tell(decision, [0, 1])
                count += 1
            except ck.FeedbackError:
                pass
        return count

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(heard, range(4))) == 500


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_that_is_taken_during_play_is_of_one_moment(copied):
    learner = learner_of(rules=[ck.Budget(SPEND, 4)])
    with ThreadPoolExecutor(1) as pool:
        playing, twins = pool.submit(play, learner, 300), []
        while not (playing.done() and twins):
            twins.append(copied(learner))
    for twin in twins:
        assert twin.standing()[0].figures["rounds"] == twin.rounds == twin.ask().id - 1
    assert learner.rounds == 330


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_waits_for_the_round_that_another_thread_is_in():
    inside = threading.Event()

    class Slow(ck.Greedy):
        def _guess(self, situation):
            inside.set()
            time.sleep(0.1)
            return super()._guess(situation)

    learner = learner_of(Slow)
    (thread := threading.Thread(target=learner.ask)).start()
    inside.wait(10)
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            os._exit(learner.ask().id)
        finally:
            os._exit(0)
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == learner.ask().id == 2
