"""What a plugin's learner gets from `GuessingLearner`."""

import numpy as np
import pytest

import cpmkit as ck

LOSSES = np.array([0.1, 0.2, 0.3, 0.4, 0.5])


class Fixed(ck.GuessingLearner):
    """Always guesses the same, and notes what it hears."""

    saved = ("heard",)

    def __init__(self, oracle, *, seed=None, rules=None, means=LOSSES):
        super().__init__(oracle, seed=seed, rules=rules)
        self.means, self.heard = means, []

    def _guess(self, situation):
        return self.means

    _believed_means = _guess

    def _update(self, report):
        self.heard.append((report.round, report.seen.elements.tolist(), report.values.tolist()))


def fixed(problem=None, feedback=None, **options):
    return Fixed(ck.make_oracle(problem or ck.TopK(5, 2), feedback=feedback, outcomes=ck.Losses()), seed=0, **options)


@pytest.mark.parametrize(
    ("situation", "best"),
    [
        ({}, [0, 1]),
        ({"exclude": [0]}, [1, 2]),
        ({"include": [4]}, [0, 4]),
        ({"costs": {1: 0.15}}, [0, 2]),
        ({"problem": ck.TopK(5, 3), "exclude": [1], "costs": {2: 1}}, [0, 3, 4]),
    ],
)
def test_it_plays_and_recommends_the_best_for_its_guess_in_each_situation(situation, best):
    learner = fixed()
    assert learner.ask(**situation).items == learner.recommend(**situation) == best
    assert [each.items for each in learner.ask_many(40, **situation)] == [best] * 40
    assert np.flatnonzero(learner.chances(**situation)).tolist() == best


def test_it_keeps_rules_also_in_a_study_that_is_opened_again(tmp_path, request):
    name = ck.register_plugin([Fixed])
    request.addfinalizer(lambda: ck.unregister_plugin(name))
    with ck.Study.create(tmp_path / "study", fixed(rules=[ck.Budget({0: 1}, 0.25)])) as study:
        decisions = study.ask_many(20)
    with ck.Study.open(tmp_path / "study") as study:
        decisions += study.ask_many(20)
    uses = np.cumsum([0 in each.items for each in decisions])
    assert (uses <= 0.25 * np.arange(1, 41)).all()
    assert uses[-1] >= 8


def test_it_hears_each_report_with_the_round_of_its_decision():
    learner = fixed()
    first, second, third = learner.ask_many(3)
    learner.tell_many([(third, [0.5, 0.6]), (second, [0.7, 0.8])])
    learner.tell(first, {1: 0.25})
    assert learner.heard == [(3, [0, 1], [0.5, 0.6]), (2, [0, 1], [0.7, 0.8]), (1, [1], [0.25])]


def test_audits_fall_evenly_on_the_chosen():
    learner = fixed(feedback=ck.Audit(1))
    assert learner.chances() == pytest.approx([0.5, 0.5, 0, 0, 0], abs=0.08)
    assert [len(learner.ask(audits=count).probes) for count in (0, 1, 2)] == [0, 1, 2]


def test_its_last_decision_is_explained():
    learner = fixed()
    assert learner.explain(learner.ask(include=[4])).reasons == {0: "best", 4: "pinned"}


def test_a_hopeful_guess_sends_no_route_round_a_cycle():
    roads = ck.Paths([(0, 1), (1, 2), (2, 1), (1, 3), (2, 3)], 0, 3)
    assert fixed(roads, means=np.array([0.1, -1, -1, 0.2, 0.3])).ask().items == [(0, 1), (1, 3)]


@pytest.mark.parametrize("means", [LOSSES[:4], np.append(LOSSES[:4], -np.inf), None])
def test_a_guess_that_no_solver_could_take_is_refused(means):
    with pytest.raises(ck.InputError, match=r"Fixed\._guess"):
        fixed(means=means).ask()


def test_what_it_does_not_say_that_it_takes_is_refused():
    learner = fixed()
    with pytest.raises(ck.IncompatibleError, match="context="):
        learner.ask(context=[1])
    with pytest.raises(ck.IncompatibleError, match="counts="):
        learner.tell(learner.ask(), [0, 1], counts=3)
    with pytest.raises(ck.IncompatibleError, match="Baseline"):
        fixed(rules=[ck.Baseline([0, 1])])


@pytest.mark.parametrize("hook", ["_choose", "_believed_best", "_learn"])
def test_a_hook_that_would_be_passed_over_is_refused(hook):
    with pytest.raises(TypeError, match=f"{hook} would never be called"):
        type("Mine", (ck.Thompson,), {hook: lambda *_: None})


def test_a_subclasses_own_hooks_are_not_passed_over_in_a_batch():
    class Mine(ck.Thompson):
        heard = 0

        def _guess(self, situation):
            return LOSSES

        def _update(self, report):
            self.heard += 1

    learner = Mine(fixed().oracle, seed=0)
    decisions = learner.ask_many(100)
    learner.tell_many([(each, [0, 1]) for each in decisions])
    assert ({tuple(each.items) for each in decisions}, learner.heard) == ({(0, 1)}, 100)
