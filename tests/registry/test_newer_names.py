"""A plugin keeps a name that cpmkit took only after its first release."""

import pytest

import cpmkit as ck
from cpmkit.registry.catalogue import learner_class

ORACLE = ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Rewards())


class Greedy(ck.Learner):
    def _choose(self, exclude):
        return self.oracle.minimiser(self.rng.random(3), exclude)

    def _learn(self, decision, seen, values):
        pass

    def _believed_best(self, exclude):
        return self.oracle.minimiser(self.low, exclude)


def test_each_file_loads_the_class_that_wrote_it(tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    name = ck.register_plugin(Greedy)
    try:
        assert learner_class("Greedy") is Greedy
        assert not [each for each in ck.list_plugins() if each.unusable and each.kind in ("learner", "plugin")]
        ck.save(Greedy(ORACLE), theirs)
        theirs.write_bytes(theirs.read_bytes().replace(b"format 3", b"format 1", 1))
        ck.save(ck.Greedy(ORACLE), ours)
        assert (type(ck.load(theirs)), type(ck.load(ours))) == (Greedy, ck.Greedy)
    finally:
        ck.unregister_plugin(name)
    assert learner_class("Greedy") is type(ck.load(ours)) is ck.Greedy
    with pytest.raises(ck.InputError, match="is a plugin's, not cpmkit's own"):
        ck.load(theirs)
