import numpy as np
import pytest

import cpmkit as ck

TRIANGLE = ck.Paths([("a", "b"), ("b", "c"), ("a", "c")], "a", "c")


def saved(folder, text):
    (folder / "log.csv").write_text(text, encoding="utf-8")
    return folder / "log.csv"


def test_samples_are_grouped_in_element_order_without_the_blanks(tmp_path):
    log = saved(tmp_path, "From;To;Minutes\nA;C;3,5\nb;c;2\na;b;1\na;c;\na;c;4\n")
    assert [each.tolist() for each in ck.read_samples(log, TRIANGLE)] == [[1], [2], [3.5, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,target,value\na,b,1\n", "no value for 'b->c' and 1 more"),
        ("source,target,day,minutes\na,b,1,1\n", r"any of the columns \['day', 'minutes'\]"),
        ("source,target\na,b\n", "no column holds the values"),
    ],
)
def test_incomplete_samples_are_refused(tmp_path, text, message):
    with pytest.raises(ck.InputError, match=message):
        ck.read_samples(saved(tmp_path, text), TRIANGLE)


def test_an_outcome_table_is_put_in_element_order(tmp_path):
    table = saved(tmp_path, "Week 3,,,\ntime,A -> C,a->b,b→c\n8:00,3,1,2\n9:00,6,4,5\n")
    assert ck.read_outcome_table(table, TRIANGLE).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a->b,b->c,a->x\n1,2,3\n", r"no column for 'a->c'.*\['a->x'\]"),
        ("a->b,b->c,a->c,A->C\n1,2,3,3\n", "are one element"),
        ("a->b,b->c,a->c\n", "no rows"),
        ("a->b,b->c,a->c\n1,,3\n", "row 2, column 'b->c': The cell is empty"),
        ("day,a->b,b->c,a->c\n1,1,2,3\nTotal,1,2,3\n", "'Total' is not a round"),
    ],
)
def test_a_faulty_outcome_table_is_refused(tmp_path, text, message):
    with pytest.raises(ck.InputError, match=message):
        ck.read_outcome_table(saved(tmp_path, text), TRIANGLE)


def test_the_real_crowd_has_its_known_optimum(data):
    path = data / "crowd" / "answers.csv"
    table = ck.read_table(path, ["category", "worker"])
    problem = ck.Matching(*(sorted(set(table.text(each))) for each in ("category", "worker")))
    means = [each.mean() for each in ck.read_samples(path, problem, columns=["category", "worker"])]
    assert ck.make_oracle(problem, outcomes=ck.Rewards()).best(means)[0].cost == pytest.approx(4.354461, abs=1e-6)


def test_abilene_has_its_known_best_paths(data):
    problem = ck.read_edges(data / "abilene" / "links.csv", "n0", "n10").problem
    table = ck.read_outcome_table(data / "abilene" / "utilisation.csv", problem)
    ranked = ck.make_oracle(problem).k_best(table.sum(axis=0), 20)
    assert len(ranked) == 12
    np.testing.assert_allclose([each.cost for each in ranked[:2]], [135.43, 156.13], atol=0.005)
