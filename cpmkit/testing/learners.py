"""What every learner must do."""

import copy
import pickle
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pytest

from cpmkit.core.decision import Decision
from cpmkit.core.errors import FeedbackError, IncompatibleError, InfeasibleError, InputError
from cpmkit.core.feedback.models import traits_of
from cpmkit.core.learner import Learner
from cpmkit.registry.catalogue import learner_class
from cpmkit.saving.packing import pack, unpack
from cpmkit.testing import _brute as brute
from cpmkit.testing._world import SeededWorld

MakeLearner: TypeAlias = Callable[[int], Learner]


class LearnerContract:
    """Subclass this as `Test...`, and define the fixture `make_learner`: a function from a seed to a new learner.

    Give it an oracle of about a dozen elements. Parametrise the fixture over `Rewards` and `Losses`, and over each
    feedback model that the learner takes.

    Attributes:
        rounds: The length of each stretch of play. Raise it if the learner has phases that start later.
        horizon: The rounds in which it must learn.
        regret_share: The most regret that it may have in the last quarter of those, as a share of random play's.
    """

    rounds = 40
    horizon = 2_000
    regret_share = 0.5

    @pytest.fixture
    def make_learner(self) -> MakeLearner:
        """Return `lambda seed: MyLearner(oracle, seed=seed)`."""
        raise NotImplementedError(f"Define the fixture `make_learner` in {type(self).__name__}.")

    def restored(self, learner: Learner) -> Learner:
        """Return the learner as saving and loading would."""
        return type(learner).from_state(unpack(pack(learner.to_state()), "to_state()"), copy.copy(learner.oracle))

    def test_decisions_are_actions(self, make_learner: MakeLearner) -> None:
        """Each is allowed and in its natural order, and so is the recommendation, even before any feedback."""
        learner = make_learner(0)
        world = SeededWorld(learner.oracle)
        for _ in range(2):
            brute.check_action(learner.oracle.problem, learner.oracle.index(learner.recommend()), "recommend")
            for decision in world.play(learner, self.rounds):
                _check_decision(learner, decision)

    def test_learns(self, make_learner: MakeLearner) -> None:
        """Its late rounds and its recommendation beat random play by far, in two worlds."""
        for seed in (0, 1):
            learner = make_learner(seed)
            world = SeededWorld(learner.oracle, seed)
            late = world.play(learner, self.horizon)[-(self.horizon // 4) :]
            random = world.regret(brute.actions_within(learner.oracle.problem))
            played, advised = [each.action for each in late], [learner.oracle.index(learner.recommend())]
            for what, actions in (("late rounds have", played), ("recommendation has", advised)):
                assert world.regret(actions) <= self.regret_share * random, (
                    f"After {self.horizon:,} rounds its {what} a regret of {world.regret(actions):.3g} a round, and "
                    f"random play {random:.3g}. Does it turn outcomes into losses with self.sign?"
                )

    def test_a_seed_repeats_the_run(self, make_learner: MakeLearner) -> None:
        """All randomness comes from `self.rng`, and no state is shared between learners."""
        self._check_same_future(make_learner(1), make_learner(1), "The same seed gave two runs. Use only self.rng.")

    def test_a_refused_tell_changes_nothing(self, make_learner: MakeLearner) -> None:
        """A wrong length, NaN, a value out of range, and an unknown or repeated id."""
        learner, twin = self._started(make_learner), self._started(make_learner)
        decision = learner.pending()[-1]
        good = SeededWorld(learner.oracle).observation(decision).tolist()
        refused = [(decision, [*good, 0.0]), (learner.rounds + 1, good), (1, good)]
        if good:
            refused.append((decision, [*good[:-1], np.nan]))
            if learner.oracle.outcomes and learner.oracle.outcomes.out_of_range == "raise":
                refused.append((decision, [*good[:-1], 1e50]))
        for which, observation in refused:
            _check_refused(FeedbackError, learner.tell, which, observation)
        self._check_same_future(learner, twin, "A refused tell changed the learner.")

    def test_takes_tells_in_any_order(self, make_learner: MakeLearner) -> None:
        """Many decisions may be open, and what `_learn` needs from the time of asking is in their memos."""
        learner, rng = make_learner(0), np.random.default_rng(0)
        world = SeededWorld(learner.oracle)
        for _ in range(4):
            decisions = [learner.ask() for _ in range(self.rounds // 2)]
            for position in rng.permutation(len(decisions)):
                _check_decision(learner, decisions[position])
                learner.tell(decisions[position].id, world.observation(decisions[position]))
            assert not learner.pending(), f"All decisions were told, but {learner.pending()} are still open."

    def test_takes_missing_values(self, make_learner: MakeLearner) -> None:
        """`_learn` gets only the rows that came: it reads `seen`, not the decision's action."""
        learner, rng = make_learner(0), np.random.default_rng(0)
        world = SeededWorld(learner.oracle)
        for _ in range(2 * self.rounds):
            decision = learner.ask()
            _check_decision(learner, decision)
            values = world.observation(decision).tolist()
            # A game's values encode one symbol, and come together or not at all.
            lost = np.broadcast_to(rng.random(1 if world.is_game else len(values)) < 0.3, len(values))
            learner.tell(decision, [None if gone else value for gone, value in zip(lost, values, strict=True)])

    def test_exclude_is_honoured(self, make_learner: MakeLearner) -> None:
        """Neither `ask` nor `recommend` uses an unavailable element, from the first round on."""
        learner = make_learner(0)
        oracle, world = learner.oracle, SeededWorld(learner.oracle)
        for _ in range(2):
            for exclude in brute.sample_exclusions(oracle.problem, oracle.index(learner.recommend())):
                labels = oracle.labels.take(exclude)
                for decision in world.play(learner, self.rounds // 2, exclude=labels):
                    brute.check_action(oracle.problem, decision.action, "ask", exclude)
                brute.check_action(
                    oracle.problem, oracle.index(learner.recommend(exclude=labels)), "recommend", exclude
                )
            world.play(learner, self.rounds)

    def test_pins_are_honoured(self, make_learner: MakeLearner) -> None:
        """A learner that takes `include` keeps each pin, also in a batch, and any other refuses it."""
        learner = make_learner(0)
        oracle = learner.oracle
        for action in [each for each in brute.actions_within(oracle.problem) if len(each)][-3:]:
            pins = oracle.labels.take(action[-1:])
            if "include" not in learner.takes or not oracle.guarantee.include:
                _check_refused(InputError, learner.ask, include=pins)
                continue
            try:
                chosen = [each.items for each in learner.ask_many(self.rounds, include=pins)]
            except (IncompatibleError, InfeasibleError):
                # An option or a rule may leave no room for pins.
                continue
            for items in [*chosen, learner.recommend(include=pins)]:
                assert pins[0] in items, f"{pins} is pinned, but not in {items}. Take 'include' out of `takes`."

    def test_a_refused_ask_changes_nothing(self, make_learner: MakeLearner) -> None:
        """An unknown label, or so many exclusions that no action is left."""
        learner, twin = self._started(make_learner), self._started(make_learner)
        _check_refused(InputError, learner.ask, exclude=["no such label"])
        if all(len(action) for action in brute.all_actions(learner.oracle.problem)):
            _check_refused(InfeasibleError, learner.ask, exclude=list(learner.oracle.labels))
        self._check_same_future(learner, twin, "A refused ask changed the learner.")

    def test_recommend_changes_nothing(self, make_learner: MakeLearner) -> None:
        """Looking must not alter the run, so `_believed_best` draws nothing from `self.rng`."""
        learner, twin = self._started(make_learner), self._started(make_learner)
        learner.recommend()
        self._check_same_future(learner, twin, "recommend changed the learner.")

    def test_leaves_the_observation_alone(self, make_learner: MakeLearner) -> None:
        """The array is the caller's, who may use it again."""
        learner, twin = make_learner(0), make_learner(0)
        world = SeededWorld(learner.oracle)
        world.play(twin, self.rounds)
        for _ in range(self.rounds):
            decision = learner.ask()
            values = world.observation(decision)
            learner.tell(decision, values)
            assert np.array_equal(values, world.observation(decision)), "_learn changed the values. Work on a copy."
            values[:] = 1e6
        self._check_same_future(learner, twin, "_learn kept the caller's array. Store a copy.")

    def test_is_registered(self, make_learner: MakeLearner) -> None:
        """Saved files and TOML files find it by name."""
        learner = make_learner(0)
        registered = learner_class(learner.name)
        assert registered is type(learner), f"The name {learner.name!r} belongs to {registered}. Choose another."

    def test_goes_on_exactly_after_saving(self, make_learner: MakeLearner) -> None:
        """Every attribute that changes is named in `saved`, and is plain data."""
        for learner in (make_learner(0), self._started(make_learner)):
            fault = "A restored learner went another way. Name in `saved` each attribute that changes."
            self._check_same_future(learner, self.restored(learner), fault)

    def test_goes_on_exactly_after_pickling(self, make_learner: MakeLearner) -> None:
        """Parallel experiments send it to other processes."""
        learner = self._started(make_learner)
        self._check_same_future(learner, pickle.loads(pickle.dumps(learner)), "A pickled learner went another way.")

    def _started(self, make_learner: MakeLearner) -> Learner:
        """Return a learner that has played some rounds and has three decisions open."""
        learner = make_learner(0)
        SeededWorld(learner.oracle).play(learner, self.rounds)
        for _ in range(3):
            learner.ask()
        return learner

    def _check_same_future(self, learner: Learner, twin: Learner, fault: str) -> None:
        world = SeededWorld(learner.oracle)
        for ours, theirs in zip(*(world.future(each, 2 * self.rounds) for each in (learner, twin)), strict=False):
            assert ours == theirs, f"{fault} One gave {ours}, the other {theirs}."


def _check_decision(learner: Learner, decision: Decision) -> None:
    brute.check_action(learner.oracle.problem, decision.action, "ask")
    size = traits_of(learner.oracle.feedback).probe_size
    if size and decision.probe is not None:
        # An audit may show fewer.
        size = min(size, len(decision.probe)) if decision.view.size == len(decision.probe) else size
        inside = len(np.intersect1d(decision.probe, decision.action))
        assert inside == len(decision.probe) == size, (
            f"The probe {decision.probe.tolist()} is not {size} elements of {decision.action.tolist()}."
        )


def _check_refused(error: type[Exception], call: Callable[..., object], *arguments: Any, **options: Any) -> None:
    try:
        call(*arguments, **options)
    except error:
        return
    raise AssertionError(f"{call.__name__} took {arguments or options} and raised no {error.__name__}.")
