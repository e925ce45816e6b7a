import pickle
import struct
import tracemalloc
import zlib
from datetime import date

import numpy as np
import pytest
from brute import SMALL_PROBLEMS, all_actions
from format_cases import CASES
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse
from study_cases import LEARNERS, crew, on_crew, play

import cpmkit as ck
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.registry.catalogue import learner_class
from cpmkit.saving import files as saving
from cpmkit.saving.packing import pack, unpack


@pytest.fixture
def path(tmp_path):
    return tmp_path / "learner.cpmkit"


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("lag", [0, 3])
def test_fifty_rounds_a_save_a_load_and_fifty_more_equal_a_hundred(name, lag, path):
    whole, halved = LEARNERS[name](), LEARNERS[name]()
    first = play(halved, 50, lag=lag)
    ck.save(halved, path)
    loaded = ck.load(path)
    assert first + play(loaded, 50, lag=lag) == play(whole, 100, lag=lag)
    assert pack(loaded.to_state()) == pack(whole.to_state())


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_goes_on_as_the_original_does(name):
    play(learner := CASES[name](), 6, lag=2)
    assert play(pickle.loads(pickle.dumps(learner)), 4) == play(learner, 4)


def test_the_cases_cover_every_public_learner():
    public = {name for name in ck.__all__ if name[0].isupper() and isinstance(kind := getattr(ck, name), type)}
    learners = {
        name for name in public if issubclass(kind := getattr(ck, name), ck.Learner) and not kind.__abstractmethods__
    }
    assert {learner_class(name).name for name in learners} <= set(LEARNERS)


@pytest.mark.parametrize("name", ["GCB", "GCB-paper"])
def test_gcb_may_be_saved_at_any_point_of_an_exploration_round(name, path):
    learner, played = LEARNERS[name](), []
    assert len(learner.oracle.observer_set().observers) > 2
    for _ in range(20):
        played += play(learner, 1)
        ck.save(learner, path)
        learner = ck.load(path)
    assert played == play(LEARNERS[name](), 20)


@pytest.mark.parametrize("name", SMALL_PROBLEMS)
def test_every_problem_comes_back_with_its_labels_and_actions(name, path):
    problem = SMALL_PROBLEMS[name]
    outcomes = ck.Losses(np.arange(problem.dim) / 3, np.arange(problem.dim) + 0.1, out_of_range="accept")
    ck.save(ck.CombUCB(ck.make_oracle(problem, outcomes=outcomes), seed=0), path)
    oracle = ck.load(path).oracle
    assert type(oracle.problem) is type(problem)
    assert repr(list(oracle.labels)) == repr(list(problem.labels))
    assert repr(all_actions(oracle.problem)) == repr(all_actions(problem))
    assert oracle.outcomes == outcomes


def test_odd_labels_keep_their_types(path):
    labels = ["007", 7, 7.5, ("a", (1, "ë")), 10**30, "\ud800", "$tuple", "NA", "", date(2027, 1, 2), frozenset({1})]
    ck.save(ck.FPL(ck.make_oracle(ck.TopK(labels, 2), outcomes=ck.Losses())), path)
    assert repr(list(ck.load(path).oracle.labels)) == repr(labels)


_LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary()
    | st.sampled_from(["$set", -(2**200)])
)
_ARRAYS = arrays.arrays(
    st.sampled_from(["?", "i1", "u8", "i8", "f4", "f8"]), arrays.array_shapes(min_dims=0, min_side=0)
)


@given(
    st.recursive(
        _LEAVES | _ARRAYS | _ARRAYS.map(np.transpose) | st.floats().map(np.float64),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(_LEAVES, inner),
    )
)
def test_plain_data_round_trips(value):
    with np.printoptions(floatmode="unique"):
        assert repr(unpack(pack(value), "here")) == repr(value)


def test_huge_integers_and_sparse_matrices_round_trip():
    matrix = sparse.csc_array([[0, np.inf], [0.1, 0]])
    number, back = unpack(pack([7**9000, matrix]), "here")
    assert number == 7**9000
    assert back.format == "csc"
    assert np.array_equal(back.toarray(), matrix.toarray())


def test_a_truncated_or_changed_file_is_refused(path):
    ck.save(LEARNERS["Thompson"](), path)
    whole = path.read_bytes()
    for place in [*range(40), *range(40, len(whole), 37)]:
        for content in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x40]) + whole[place + 1 :]):
            path.write_bytes(content)
            with pytest.raises(ck.InputError, match=r"damaged or cut short|not a saved cpmkit learner"):
                ck.load(path)


@pytest.mark.parametrize("fault", ["short array", "foreign action"])
def test_a_state_that_would_overrun_a_compiled_kernel_is_refused(path, fault):
    learner = LEARNERS["Thompson"]()
    decision = learner.ask()
    if fault == "short array":
        learner.belief.evidence.tally = learner.belief.tally[:-1]
    else:
        object.__setattr__(decision, "action", decision.action + learner.oracle.dim)
    ck.save(learner, path)
    with pytest.raises(ck.InputError, match="has shape" if fault == "short array" else "action"):
        ck.load(path)


def test_a_pickle_is_refused_and_never_run(path, tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    path.write_bytes(pickle.dumps(Marker()))
    with pytest.raises(ck.InputError, match="not a saved cpmkit learner"):
        ck.load(path)
    assert not (tmp_path / "ran").exists()


def test_a_newer_version_a_missing_file_and_a_study_are_named(path, tmp_path):
    learner = LEARNERS["FPL"]()
    ck.save(learner, path)
    path.write_bytes(path.read_bytes().replace(b"format 3", b"format 4"))
    with pytest.raises(ck.InputError, match=r"version 4, newer .* Upgrade"):
        ck.load(path)
    with pytest.raises(ck.CpmkitError, match="could not be read"):
        ck.load(tmp_path / "nowhere")
    ck.Study.create(tmp_path / "study", learner).close()
    with pytest.raises(ck.InputError, match=r"Study\.open"):
        ck.load(tmp_path / "study")
    with pytest.raises(ck.InputError, match="would destroy"):
        ck.save(learner, tmp_path / "study")


def _write(path, body):
    path.write_bytes(b"cpmkit learner, format 1\n" + struct.pack("<I", zlib.crc32(body)) + body)


@pytest.mark.parametrize(
    "text",
    [
        b'{"$array":["<f8",[100000,100000],"C"]}',
        b'{"$array":["|O",[0],"C"]}',
        b'{"$array":["<f8",["x",1000000000],"C"]}',
        b'{"$unknown":1}',
        b"[" * 100_000,
        b'{"oracle":{}}',
        b"[]",
    ],
    ids=lambda text: text[:30].decode(),
)
def test_wrong_content_under_a_right_checksum_is_refused_without_spending_memory(text, path):
    _write(path, struct.pack("<Q", len(text)) + text)
    tracemalloc.start()
    try:
        with pytest.raises(ck.InputError, match="damaged"):
            ck.load(path)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


def test_an_oversized_problem_or_file_is_refused(path, monkeypatch):
    ck.save(LEARNERS["FPL"](), path)
    document = unpack(path.read_bytes().partition(b"\n")[2], path)
    document["oracle"]["problem"]["state"] |= {"left": 10**6, "right": 10**6}
    _write(path, pack(document)[4:])
    with pytest.raises(ck.InputError, match="more than the limit"):
        ck.load(path)
    monkeypatch.setattr(saving, "MAX_SAVED_BYTES", 100)
    with pytest.raises(ck.InputError, match="more than the limit of 100"):
        ck.load(path)


class Pick(ck.Problem):
    def __init__(self, names):
        self.names = names
        super().__init__(names, max_size=1, min_size=1)

    def formulation(self):
        model = ck.Formulation(self.dim)
        model.add_rows(np.ones((1, self.dim)), lower=1, upper=1)
        return model


class Lottery(StochasticLearner):
    def _choose(self, exclude):
        return self.oracle.minimiser(self.rng.random(self.oracle.dim), exclude)


@pytest.mark.parametrize(("known", "missing"), [(Pick, "Lottery"), (Lottery, "Pick")])
def test_plugins_are_saved_by_name_and_a_missing_one_is_named(known, missing, path):
    learner = Lottery(ck.make_oracle(Pick(["a", "b", "c"]), outcomes=ck.Rewards()), seed=0)
    ck.save(learner, path)
    for classes in ([Pick, Lottery], [known]):
        name = ck.register_plugin(classes)
        try:
            if len(classes) == 2:
                assert play(ck.load(path), 3) == play(learner, 3)
            else:
                with pytest.raises(ck.InputError, match=rf"not registered.*'{missing}'.*plugin"):
                    ck.load(path)
        finally:
            ck.unregister_plugin(name)


class Judged(Pick):
    def __init__(self, names, judge):
        self.judge = judge
        super().__init__(names)


def test_a_problem_that_holds_a_function_is_checked_by_its_labels(path):
    def oracle(names):
        return ck.make_oracle(Judged(names, len), outcomes=ck.Rewards())

    ck.save(learner := ck.FPL(oracle(["a", "b"]), seed=0), path)
    with pytest.raises(ck.InputError, match=r"problem \(Judged\).*oracle="):
        ck.load(path)
    with pytest.raises(ck.InputError, match="another order"):
        ck.load(path, oracle=oracle(["b", "a"]))
    assert play(ck.load(path, oracle=oracle(["a", "b"])), 2) == play(learner, 2)


def test_a_problem_that_forgot_an_argument_says_so_when_it_is_loaded(path):
    del (problem := Pick(["a", "b"])).names
    ck.save(ck.FPL(ck.make_oracle(problem, outcomes=ck.Rewards())), path)
    with pytest.raises(ck.InputError, match=r"Store it as self\.names"):
        ck.load(path)


def test_a_learner_that_would_load_as_another_class_is_refused(path):
    impostor = type("FPL", (ck.FPL,), {})(on_crew())
    with pytest.raises(ck.InputError, match="name of its own"):
        ck.save(impostor, path)


def test_a_failed_save_leaves_the_old_file(path):
    learner = LEARNERS["FPL"]()
    ck.save(learner, path)
    before = path.read_bytes()
    learner.horizon = object()
    with pytest.raises(ck.InputError, match="FPL cannot be saved"):
        ck.save(learner, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_feedback_function_needs_the_oracle_which_is_checked(path):
    feedback = ck.LinearFeedback(lambda action: np.eye(8)[action])
    learner = ck.Thompson(on_crew(feedback), seed=0)
    play(learner, 5, lag=2)
    ck.save(learner, path)
    with pytest.raises(ck.InputError, match=r"LinearFeedback.*oracle="):
        ck.load(path)
    other_quota = ck.Matching(crew().left, crew().right, capacity=2)
    for wrong, fault in [
        (on_crew(), "feedback"),
        (on_crew(feedback, ["bo", "ana", "Zoë", "007"]), "differs in right"),
        (ck.make_oracle(crew(), feedback=feedback, outcomes=ck.Losses()), "outcomes"),
        (ck.make_oracle(other_quota, feedback=feedback, outcomes=ck.Rewards()), "differs in capacity"),
    ]:
        with pytest.raises(ck.InputError, match=fault):
            ck.load(path, oracle=wrong)
    assert play(ck.load(path, oracle=on_crew(feedback)), 10, lag=2) == play(learner, 10, lag=2)


def test_backend_options_are_stored_and_a_solver_object_needs_the_oracle(path):
    import pulp

    ck.save(ck.FPL(ck.make_oracle(crew(), outcomes=ck.Rewards(), backend="pulp", solver="HiGHS", time_limit=5)), path)
    assert ck.load(path).oracle.options == {"solver": "HiGHS", "time_limit": 5}
    oracle = ck.make_oracle(crew(), outcomes=ck.Rewards(), backend="pulp", solver=pulp.HiGHS(msg=False))
    ck.save(ck.FPL(oracle), path)
    with pytest.raises(ck.InputError, match=r"backend \(pulp\).*oracle="):
        ck.load(path)
    assert ck.load(path, oracle=oracle).oracle is oracle


@pytest.mark.parametrize("kind", [np.random.RandomState, np.random.MT19937, np.random.Philox, np.random.SeedSequence])
def test_any_seed_that_is_taken_gives_a_file_that_loads(kind, path):
    learner = ck.Thompson(LEARNERS["Thompson"]().oracle, seed=kind(0))
    ck.save(learner, path)
    assert play(ck.load(path), 5) == play(learner, 5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", [np.float64, np.int64])
def test_an_array_of_mostly_zeros_takes_little_room_and_comes_back_bit_for_bit(order, kind):
    array = np.zeros((301, 203), kind, order)
    array[::7, 5] = np.arange(43)
    array[0, :2] = [-0.0, np.nan] if kind is np.float64 else -1
    back = unpack(packed := pack([array, np.ones(3)]), "test")[0]
    assert len(packed) < array.nbytes / 50
    assert (back.tobytes("A"), back.dtype, back.strides) == (array.tobytes("A"), array.dtype, array.strides)
