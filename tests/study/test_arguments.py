"""What a study says of arguments that it cannot use, or could not bring back."""

import pandas as pd
import pytest
from study_cases import LEARNERS, on_crew

import cpmkit as ck

ACYCLIC = [("a", "b"), ("b", "c"), ("a", "c"), ("c", "d")]


@pytest.fixture
def study(tmp_path):
    with ck.Study.create(tmp_path / "s", LEARNERS["CombUCB"]()) as study:
        yield study


@pytest.mark.parametrize("notes", ["hello", 5, [1, 2], {"when": object()}])
def test_notes_must_be_a_dict_of_plain_data(notes, study, tmp_path):
    with pytest.raises(ck.InputError, match="notes must"):
        ck.Study.create(tmp_path / "new", LEARNERS["CombUCB"](), notes=notes)
    with pytest.raises(ck.InputError, match="notes must"):
        study.notes = notes
    assert list(tmp_path.iterdir()) == [study.path]


def test_earlier_takes_an_oracle_or_a_list_of_them(study):
    with ck.Study.open(study.path, earlier=(oracle := on_crew())) as opened:
        assert opened.oracle is oracle
    for wrong in ("hello", 5, [oracle.problem]):
        with pytest.raises(ck.InputError, match="earlier= must list oracles"):
            ck.Study.open(study.path, earlier=wrong)


@pytest.mark.parametrize("name", ["a\0b", "x" * 5000, "no/such/folder"], ids=["null", "long", "folder"])
def test_an_impossible_file_name_is_refused_everywhere(name, study, tmp_path):
    learner = LEARNERS["CombUCB"]()
    writers = (lambda path: ck.Study.create(path, learner), lambda path: ck.save(learner, path), study.backup)
    for call in (*writers, ck.Study.open, ck.load):
        with pytest.raises(ck.CpmkitError) as refusal:
            call(tmp_path / name)
        assert "damaged" not in str(refusal.value)


def test_a_series_is_not_read_as_pairs(study):
    study.ask()
    with pytest.raises(ck.InputError, match="to_dict"):
        study.tell_many(pd.Series({1: [1, 0]}))


class Fixed(ck.TopK):
    """Its constructor does not take what the inherited `to_state` gives."""

    def __init__(self, n):
        super().__init__(n, 2)

    def to_state(self):
        return {"n": self.dim, "k": 2}


class Growing(ck.TopK):
    def __init__(self, size):
        self.size = size + 1
        super().__init__(self.size, 2)

    def to_state(self):
        return {"size": self.size}


@pytest.mark.parametrize(("kind", "reason"), [(Fixed, "from_state fails"), (Growing, "builds another problem")])
def test_a_problem_that_would_not_come_back_is_named_at_once(kind, reason, tmp_path):
    plugin = ck.register_plugin([kind])
    try:
        learner = ck.CombUCB(ck.make_oracle(kind(4), outcomes=ck.Rewards()))
        with pytest.warns(UserWarning, match=reason):
            ck.Study.create(tmp_path / "s", learner).close()
        ck.save(learner, tmp_path / "l")
        for read, path in ((ck.Study.open, tmp_path / "s"), (ck.load, tmp_path / "l")):
            with pytest.raises(ck.InputError, match=f"{reason}.*oracle="):
                read(path)
        assert ck.load(tmp_path / "l", oracle=learner.oracle).ask().id == 1
        with ck.Study.open(tmp_path / "s", oracle=learner.oracle) as study:
            assert study.ask().id == 1
    finally:
        ck.unregister_plugin(plugin)


def test_an_unregistered_problem_is_named_at_create_and_at_migrate(tmp_path):
    class Plain(ck.TopK):
        pass

    with pytest.warns(UserWarning, match=r"register_plugin\(\[Plain\]\)"):
        study = ck.Study.create(tmp_path / "s", ck.CombUCB(ck.make_oracle(Plain(4, 2), outcomes=ck.Rewards())))
    with study, pytest.warns(UserWarning, match="not registered"):
        study.migrate(Plain(5, 2))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ck.Paths(ACYCLIC, "a", "d"), ck.Paths([*ACYCLIC, ("c", "b")], "a", "d")),
        (ck.TopK(3, 1), ck.BinaryProgram([[1, 1, 1]], 1, 2)),
    ],
    ids=["negative weights", "unsupported"],
)
def test_only_a_backend_that_auto_picked_is_picked_again(old, new, tmp_path):
    def reopened(backend):
        oracle = ck.make_oracle(old, outcomes=ck.Rewards(), backend=backend)
        ck.Study.create(tmp_path / backend, ck.CombUCB(oracle)).close()
        return ck.Study.open(tmp_path / backend)

    with reopened("auto") as study:
        first = study.oracle.backend
        assert not study.migrate(old).changed
        study.migrate(new)
        assert first != study.oracle.backend == ck.make_oracle(new, outcomes=ck.Rewards()).backend
        assert new.contains(study.ask().action)
    with reopened(first) as study, pytest.raises(ck.InputError, match=f"{first} backend cannot"):
        study.migrate(new)
