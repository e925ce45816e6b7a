"""Labelled data gives what the same numbers give in the problem's order, wherever it is passed, or is refused."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import cpmkit as ck
from cpmkit.saving.packing import pack

NAMES = ["oak", "elm", "ash", "fir"]
TREES = ck.Labels(NAMES)
VALUES = np.array([0.1, 0.2, 0.3, 0.4])
TABLE = np.outer([1, 0.5, 2], VALUES)[:, [2, 0, 3, 1]]
SHUFFLE = [2, 0, 3, 1]


def oracle(low=0, high=1, **options):
    return ck.make_oracle(ck.TopK(NAMES, 2), outcomes=ck.Rewards(low, high), **options)


def series(values, names=NAMES):
    return pd.Series(list(values), index=names).iloc[SHUFFLE]


FORMS = {
    "series": series,
    "dict": lambda *given: series(*given).to_dict(),
    "row": lambda *given: series(*given).to_frame().T,
    "column": lambda *given: series(*given).to_frame(),
}
TABLES = {
    "frame": lambda table: pd.DataFrame(table, columns=NAMES).iloc[:, SHUFFLE],
    "dict": lambda table: dict(series(table.T)),
    "rows": lambda table: [table[0], series(table[1]), series(table[2]).to_dict()],
}


def played(environment, on=None):
    learner = ck.Thompson(on or oracle(-9, 9), seed=0)
    return ck.simulate(learner, environment, 3, seed=0).regret, learner.to_state()


def told(values):
    learner = ck.Thompson(oracle(feedback=ck.FullInformation()), seed=0)
    learner.tell(learner.ask(), values)
    return learner.to_state()


def observed(values=VALUES, **options):
    learner = ck.Thompson(oracle(), seed=0, half_life=1)
    learner.observe([[name] for name in NAMES], values, **options)
    return learner.to_state()


class Doubled(ck.Environment):
    def __init__(self, means):
        super().__init__(means)
        self.twice = 2 * self.means

    def draw(self, rng, rounds):
        return np.tile(self.twice, (rounds, 1))


USES = {
    "argmin": lambda values: oracle().argmin(values).action,
    "k_best": lambda values: [each.action for each in oracle().k_best(values, 3)],
    "best": lambda values: oracle().best(values)[0].action,
    "value": lambda values: oracle().value([0], values),
    "bound": lambda values: ck.gcb_gap_bound(oracle(0, [0.1, 0.2, 0.3, 0.4]), 100, values),
    "low": lambda values: oracle(values).outcomes.to_state(),
    "high": lambda values: oracle(VALUES - 0.05, values).outcomes.to_state(),
    "tell": told,
    "observe": observed,
    "ages": lambda values: observed(ages=values),
    "prior": lambda values: ck.Thompson(oracle(), seed=0, prior=(values, values)).to_state(),
    "noise": lambda values: ck.Thompson(oracle(), seed=0, noise=values).to_state(),
    "sizes": lambda values: ck.Knapsack(values, 0.5, labels=NAMES).sizes,
    "Bernoulli": lambda values: played(ck.Bernoulli(values)),
    "Beta": lambda values: played(ck.Delayed(ck.Beta(values), 1)),
    "Gaussian": lambda values: played(ck.Gaussian(values, values)),
    "sd": lambda values: played(ck.Gaussian(VALUES, values)),
    "Categorical": lambda values: played(ck.Categorical(values)),
    "Drift": lambda values: played(ck.Drift(ck.Beta(VALUES), to=ck.Beta(values), after=1)),
    "Absences": lambda values: played(ck.Absences(ck.Beta(VALUES), values)),
    "Adversary": lambda values: played(ck.Adversary(lambda past: values)),
    "subclass": lambda values: played(Doubled(values)),
    "identify": lambda values: ck.identify(oracle(), ck.Beta(values, concentration=999), seed=0, max_rounds=9).gap,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("use", USES)
def test_one_value_per_element_goes_by_label(use, form):
    np.testing.assert_equal(USES[use](FORMS[form](VALUES)), USES[use](VALUES))


@pytest.mark.parametrize("use", USES)
def test_a_series_without_labels_goes_by_position_and_a_stray_label_is_refused(use):
    for index in (None, [7, 3, 9, 1], list("wxyz")):
        np.testing.assert_equal(USES[use](pd.Series(VALUES, index=index)), USES[use](VALUES))
    with pytest.raises(ck.InputError, match="'Elm', which is not a label"):
        USES[use](series(VALUES, ["oak", "Elm", "ash", "fir"]))


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize(
    "use", [lambda table: oracle().argmin_batch(table), lambda table: played(ck.Replay(table))], ids=["batch", "Replay"]
)
def test_a_tables_columns_go_by_label(use, form):
    np.testing.assert_equal(use(TABLES[form](TABLE)), use(TABLE))


def test_samples_go_by_label():
    samples = [[0.1], [0.2, 0.9], [0.3, 0.4, 0.5], [0.6]]
    for labelled in (series(samples), series(samples).to_dict()):
        np.testing.assert_equal(played(ck.Empirical(labelled)), played(ck.Empirical(samples)))
    np.testing.assert_equal(played(ck.Empirical(TABLES["frame"](TABLE))), played(ck.Empirical(TABLE.T)))


def test_features_go_by_label_and_their_prior_by_column():
    def state(features, mean):
        learner = ck.Thompson(oracle(), seed=0, features=features, prior=(mean, 1))
        learner.tell(learner.ask(features=features * 2), [0.2, 0.7])
        found = learner.to_state()
        assert found["learnt"].pop("feature_names") == list(getattr(features, "columns", ()))
        return found

    frame = pd.DataFrame(TABLE.T, index=NAMES, columns=list("xyz")).iloc[SHUFFLE]
    np.testing.assert_equal(state(frame, {"z": 3, "x": 1, "y": 2}), state(TABLE.T, [1, 2, 3]))
    with pytest.raises(ck.InputError, match="Transpose"):
        ck.Thompson(oracle(), features=pd.DataFrame(np.eye(4), columns=NAMES))


def test_a_rounds_features_go_by_the_names_of_their_columns(tmp_path):
    frame = pd.DataFrame({"age": VALUES, "shade": VALUES[SHUFFLE] * 3}, index=NAMES)

    def learnt(columns):
        path = tmp_path / columns[0]
        ck.Study.create(path, ck.Thompson(oracle(), seed=0, features=frame)).close()
        with ck.Study.open(path) as study:
            study.tell(study.ask(features=frame[columns] * 2), [0.2, 0.7])
            study.observe([["oak"]], [0.9], features=frame[columns] / 2)
            study.migrate(ck.TopK(NAMES, 1), features=frame[columns])
        with ck.Study.open(path) as study:
            study.observe([["elm"]], [0.1], features=frame[columns] * 3)
        with ck.Study.open(path) as study:
            return study.to_learner().estimate(features=frame[columns] + 1).mean

    np.testing.assert_allclose(learnt(["shade", "age"]), learnt(["age", "shade"]))
    with pytest.raises(ck.InputError, match=r"columns \['height', 'age'\], but had \['age', 'shade'\]"):
        ck.Thompson(oracle(), features=frame).ask(features=frame.set_axis(["height", "age"], axis=1))


@pytest.mark.parametrize(
    ("labels", "index"),
    [
        (["oak", "elm"], ["Elm", "Oak"]),
        (["oak", "elm"], ["elm ", "oak "]),
        (["11", "12"], [12, 11]),
        ([11, 12], ["12", "11"]),
        ([("a", "x"), ("a", "y")], [("y", "a"), ("x", "a")]),
    ],
)
def test_an_index_that_is_nearly_the_labels_in_another_order_is_refused(labels, index):
    solver = ck.make_oracle(ck.TopK(labels, 1))
    with pytest.raises(ck.InputError, match="like the labels in another order"):
        solver.argmin(pd.Series([1, 2], index=index))
    assert solver.argmin(pd.Series([1, 2], index=index[::-1])).action.tolist() == [0]


def test_problems_take_their_numbers_by_label():
    frame = TABLES["frame"](TABLE).set_axis(list("xyz"))
    program = ck.BinaryProgram(frame, None, pd.Series({"z": 3, "x": 1, "y": 2}), labels=NAMES)
    assert (program.matrix.toarray().tolist(), program.upper.tolist()) == (TABLE.tolist(), [1, 2, 3])
    assert ck.Knapsack({"b": 2, "a": 1}, 2).labels == ["b", "a"]
    for demand, expected in [(pd.Series({"ash": 2}), [1, 1, 2, 1]), (pd.Series([2, 1, 1, 0]), [2, 1, 1, 0])]:
        assert ck.Matching(NAMES, 9, demand=demand).demands.tolist() == expected
    assert ck.Matching(3, 9, demand=pd.Series({2: 3, 0: 2})).demands.tolist() == [2, 1, 3]


def test_a_matchings_absences_go_by_name_and_its_pairs_by_a_stacked_table():
    crew = ck.make_oracle(ck.Matching(["x", "y"], NAMES), outcomes=ck.Rewards())
    grid = pd.DataFrame(TABLE[:2], index=["x", "y"], columns=NAMES).iloc[::-1, SHUFFLE]
    labelled = ck.Absences(ck.Beta(grid.stack()), series([0, 1, 0, 1]), groups="right")
    plain = ck.Absences(ck.Beta(TABLE[:2].ravel()), [0, 1, 0, 1], groups="right")
    np.testing.assert_equal(played(labelled, crew), played(plain, crew))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.permutations(range(5)), st.sampled_from([range(5), [10, 20, 30, 40, 50], [1, 2, 3, 4, 5]]))
def test_an_integer_index_never_changes_the_order_in_silence(order, names):
    labels = ck.Labels(5 if isinstance(names, range) else names)
    shuffled = pd.Series(range(5), index=list(names)).iloc[list(order)]
    assert ck.by_label(shuffled.to_dict(), labels, "x") == [0, 1, 2, 3, 4]
    assert list(ck.by_label(shuffled.reset_index(drop=True), labels, "x")) == list(order)
    if list(order) == sorted(order):
        assert list(ck.by_label(shuffled, labels, "x")) == list(order)
    else:
        with pytest.raises(ck.InputError, match="another order"):
            ck.by_label(shuffled, labels, "x")


@pytest.mark.parametrize(
    ("values", "labels", "fault"),
    [
        (series(VALUES).iloc[:3], TREES, "no value for 'elm'"),
        ({"oak": 1}, TREES, "no value for 'elm'"),
        ({0: 1}, TREES, "not a label"),
        (series(VALUES, ["oak", "oak", "ash", "fir"]), TREES, "'oak' comes more than once"),
        (pd.Series([1, 2, 3], index=[30, 10, 99]), ck.Labels([10, 20, 30]), "some of the labels"),
        (pd.Series([1, 2], index=[1.0, 0.0]), ck.Labels(2), "another order"),
    ],
)
def test_a_partial_or_double_match_is_refused(values, labels, fault):
    with pytest.raises(ck.InputError, match=fault):
        ck.by_label(values, labels, "x")


def test_ranges_are_checked_once_they_are_paired_up():
    with pytest.raises(ck.InputError, match="low is above high"):
        oracle(series(VALUES), series(VALUES[::-1]))


def test_what_an_observation_leaves_out_never_came():
    np.testing.assert_equal(told({"ash": 0.3}), told([None, None, 0.3, None]))
    np.testing.assert_equal(told(series(VALUES).iloc[:0]), told(None))
    np.testing.assert_equal(observed(series(VALUES).iloc[:2]), observed([0.1, None, 0.3, None]))
    for cell in (pd.DataFrame({"ash": [0.3]}, index=["score"]), pd.DataFrame({"score": [0.3]}, index=["ash"])):
        np.testing.assert_equal(told(cell), told({"ash": 0.3}))


def test_a_value_that_was_not_asked_for_is_refused():
    learner = ck.Thompson(oracle(), seed=0)
    decision = learner.ask()
    with pytest.raises(ck.FeedbackError, match="wanted are for"):
        learner.tell(decision, pd.Series(0.5, index=sorted({*NAMES} - {*decision.items})))
    assert learner.pending() == [decision]


def test_a_table_is_not_read_as_its_column_numbers():
    with pytest.raises(ck.FeedbackError, match="not a number"):
        told(pd.DataFrame(np.eye(4)))
    with pytest.raises(ck.FeedbackError, match="not a number"):
        observed(pd.DataFrame(np.eye(4)))


def test_a_sum_goes_by_the_tuple_of_its_labels():
    one, other = (ck.Thompson(oracle(feedback=ck.FullBandit()), seed=0) for _ in range(2))
    decision = one.ask()
    with pytest.raises(ck.FeedbackError, match="wanted are for"):
        one.tell(decision, dict.fromkeys(decision.items, 0.5))
    one.tell(decision, {tuple(decision.items[::-1]): 1.5})
    other.tell(other.ask(), 1.5)
    np.testing.assert_equal(one.to_state(), other.to_state())


def test_a_log_with_repeats_goes_by_label_only_in_its_own_order():
    learner, log = ck.Thompson(oracle()), pd.Series([0.1, 0.9, 0.3], index=["oak", "elm", "oak"])
    probes = [[name] for name in log.index]
    with pytest.raises(ck.FeedbackError, match="more than once"):
        learner.observe(probes, log.sort_index())
    learner.observe(probes, log)
    assert learner.estimate().mean[:2] == pytest.approx([0.2, 0.9])


def test_a_mask_is_not_a_list_of_labels():
    learner = ck.Thompson(ck.make_oracle(ck.TopK(4, 1), outcomes=ck.Rewards()))
    with pytest.raises(ck.InputError, match="True and False"):
        learner.ask(exclude=pd.Series([False, False, True, True]))


@pytest.mark.parametrize("form", FORMS)
def test_a_study_stores_and_replays_what_its_learner_read(form, tmp_path):
    def outcome(name, vector, features):
        learner = ck.Thompson(oracle(feedback=ck.FullInformation()), seed=0, half_life=1, features=TABLE.T)
        with ck.Study.create(tmp_path / name, learner) as study:
            study.tell(study.ask(), [0.0] * 4)
            study.observe([[name] for name in NAMES], vector, ages=vector, features=features, key="log")
            assert not study.observe([[name] for name in NAMES], VALUES, ages=VALUES, features=TABLE.T, key="log")
            study.tell_many({1: vector}, replace=True)
            return study.observations()["value"].tolist(), pack(study.to_learner().to_state())

    frame = pd.DataFrame(TABLE.T, index=NAMES).iloc[SHUFFLE]
    assert outcome("labelled", FORMS[form](VALUES), frame) == outcome("plain", VALUES, TABLE.T)


def test_a_plots_true_means_go_by_label():
    learner = ck.Thompson(ck.make_oracle(ck.Matching(["x"], NAMES), outcomes=ck.Rewards()), seed=0)
    learner.observe([[pair] for pair in learner.oracle.labels], VALUES)

    def points(truth):
        return [each.get_xydata().tolist() for each in ck.plot_matching(learner, truth, ax=Figure().gca()).lines]

    assert points(series(VALUES, list(learner.oracle.labels))) == points(VALUES) != points(VALUES[SHUFFLE])


def test_a_dict_needs_no_pandas():
    script = "import sys, cpmkit as ck; ck.by_label({0: 1}, ck.Labels(1), 'x'); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
