"""Nobody need report an outcome whose range is a single number, in any call of a study."""

import numpy as np
import pytest

import cpmkit as ck

KNOWN = ck.Rewards([0.9, 0, 0], [0.9, 1, 1])


@pytest.fixture
def study(in_file):
    oracle = ck.make_oracle(ck.TopK(["ferry", "a", "b"], 2), outcomes=KNOWN)
    with in_file.create(ck.Thompson(oracle, seed=0)) as made:
        yield made


def ask(player):
    return player.ask(include=["ferry", "a"])


@pytest.mark.parametrize("said", [[None, 0.5], {"a": 0.5}, [0.9, 0.5]], ids=str)
@pytest.mark.parametrize("counts", [None, 4, [None, 4], {"a": 4}], ids=str)
def test_each_way_to_tell_takes_it(said, counts, study):
    first, second, late = ask(study), ask(study), ask(study)
    assert study.tell(first, said, counts=counts)
    assert not study.tell(first, said, counts=counts)
    assert study.tell_many([(second, said, counts)]) == [second.id]
    with study.local_copy(every=None) as one, study.local_copy(every=None) as other:
        one.tell(ask(one), said, counts=counts)
        one.ask(key="visit", include=["ferry", "a"])
        other.tell("visit", said, counts=counts)
    study.migrate(ck.TopK(["b", "a", "ferry", "c"], 2))
    study.tell(late, said, counts=counts)
    study.tell(first, [None, 1], replace=True)
    study.tell(first, said, counts=counts, replace=True)
    study.check()
    assert study.history()["values"].tolist() == [[0.9, 0.5]] * 5
    assert study.estimate().mean[1:3] == pytest.approx([0.5, 0.9])
    assert ck.evaluate(study.log(), ["ferry", "a"]).value == pytest.approx(1.4, abs=0.05)


def test_logs_totals_and_silence_take_it(study):
    study.observe([["ferry"], ["a"], ["ferry", "b"]], [None, 0.5, 1.0], counts=[2, 2, 2])
    study.tell(ask(study), total=1.4, counts=3)
    study.expire([silent := ask(study)], value=0)
    assert study.record(silent).values == [0.9, 0]
    study.tell(silent, [None, 0.5])
    assert study.predict(["ferry", "a"]).mean == pytest.approx(1.4, abs=0.1)
    assert "ferry" in str(study.explain(silent))


@pytest.mark.parametrize("end", ["told", "expired", "told after a migration"])
def test_the_gain_counts_a_round_of_known_elements_that_nobody_reported(end, in_file):
    oracle = ck.make_oracle(ck.TopK(["ferry", "a", "b"], 1), outcomes=KNOWN)
    with in_file.create(ck.Thompson(oracle, seed=0)) as study:
        study.observe([["a"], ["b"]], [0.5, 0.2], counts=500)
        study.control(["a"], share=0.3)
        batch = study.ask_many(100)
        if end == "told after a migration":
            study.migrate(outcomes=ck.Rewards([0.7, 0, 0], [0.7, 1, 1]))
        ferries = [each for each in batch if each.items == ["ferry"]]
        study.tell_many((each, [0.5]) for each in batch if each not in ferries)
        study.expire(ferries) if end == "expired" else study.tell_many((each, [None]) for each in ferries)
        gain = study.gain()
    assert (gain.missing, gain.rounds) == (0, 100)
    assert gain.value == pytest.approx(0.4, abs=0.05)
    assert np.isfinite([gain.low, gain.high]).all()
