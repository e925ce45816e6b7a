"""A file that names a plugin's class still loads it after cpmkit has taken that name."""

import pytest

import cpmkit as ck
from cpmkit.saving import recipes

ORACLE = ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Rewards())


class Greedy(ck.Learner):
    def _choose(self, exclude):
        return self.oracle.minimiser(self.rng.random(3), exclude)

    def _learn(self, decision, seen, values):
        pass

    def _believed_best(self, exclude):
        return self.oracle.minimiser(self.low, exclude)


def test_each_file_loads_the_class_that_wrote_it(tmp_path, monkeypatch):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    with monkeypatch.context() as earlier:
        earlier.setattr(recipes, "_shadows", lambda *_: False)
        ck.save(Greedy(ORACLE), theirs)
    ck.save(ck.Greedy(ORACLE), ours)
    with pytest.raises(ck.InputError, match="'Greedy' is taken by cpmkit"):
        ck.register_plugin(Greedy)
    with pytest.raises(ck.InputError, match="is a plugin's, not cpmkit's own"):
        ck.load(theirs)
    monkeypatch.setattr(Greedy, "name", "MyGreedy")
    ck.register_plugin(Greedy)
    assert (type(ck.load(theirs)), type(ck.load(ours))) == (Greedy, ck.Greedy)
