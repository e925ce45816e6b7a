import json
import os
import subprocess
import sys
from types import ModuleType

import pytest
from click.testing import CliRunner

import cpmkit as ck
from cpmkit.cli.main import main
from cpmkit.registry.catalogue import backends, learner_class, problem_class

SOUND = """
    class Pair(ck.Problem):
        def allows(self, elements):
            return len(elements) == 2

    @ck.hookimpl
    def cpmkit_problems():
        return [Pair]
"""
BACKEND = """
    class Mine(ck.Backend):
        name = {name!r}
        def supports(self, problem): return True
        def build(self, problem): raise AssertionError("was built")
        def unusable(self): return {unusable}

    @ck.hookimpl
    def cpmkit_backends():
        return [{listed}]
"""


def backend(name="mine", unusable="None", listed="Mine()"):
    return BACKEND.format(name=name, unusable=unusable, listed=listed)


def hook(body, name="cpmkit_problems", arguments=""):
    return f"@ck.hookimpl\ndef {name}({arguments}):\n    {body}\n"


BROKEN = {
    "import error": ("import not_installed", "ModuleNotFoundError: No module named 'not_installed'"),
    "syntax error": ("def (", "SyntaxError"),
    "exits": ("raise SystemExit(3)", "SystemExit: 3"),
    "misspelt": (hook("return []", "cpmkit_problem"), "no hook 'cpmkit_problem'. Did you mean 'cpmkit_problems'"),
    "unmarked": ("def cpmkit_problems(): return []", "Put @cpmkit.hookimpl above it"),
    "no hook": ("", "It has no hook"),
    "arguments": (hook("return []", arguments="config"), "Only cpmkit_from_model takes arguments"),
    "raises": (hook("return 1 / 0"), "cpmkit_problems failed with ZeroDivisionError"),
    "no return": (hook("pass"), "returned None. It must return a list"),
    "no list": (hook("return ck.TopK"), "returned the class TopK. It must return a list"),
    "rubbish": (hook("return [42]"), "an instance of int. Give a subclass of Problem"),
    "instance": (hook("return [ck.TopK(2, 1)]"), "an instance of TopK"),
    "abstract": (hook("return [ck.Learner]", "cpmkit_learners"), "abstract. Define _believed_best, _choose, _learn"),
    "backend class": (backend(listed="Mine"), "Give an instance: Mine()"),
    "nameless": (backend(name=None), "has no name"),
    "auto": (backend(name="auto"), "reserves"),
    "built-in name": (backend(name="native"), "The backend name 'native' is taken by cpmkit"),
    "unusable": (backend(unusable="'No licence.'"), "No licence."),
    "unusable raises": (backend(unusable="1 / 0"), "unusable() failed with ZeroDivisionError"),
}


class Triple(ck.Problem):
    def allows(self, elements):
        return len(elements) == 3


def names(kind):
    return [each.name for each in ck.list_plugins() if each.kind == kind and not each.unusable]


def test_every_public_problem_and_learner_is_registered():
    public = {name: getattr(ck, name) for name in ck.__all__}
    for kind, base in (("problem", ck.Problem), ("learner", ck.Learner)):
        expected = {name for name, each in public.items() if isinstance(each, type) and issubclass(each, base)}
        assert set(names(kind)) - {"CpSatProgram", "FunctionProblem"} == expected - {
            "Problem",
            "Learner",
            "GuessingLearner",
        }
    assert [each.name for each in backends()] == ["native", "scipy", "ortools", "pulp", "enumeration", "function"]
    assert (problem_class("Paths"), learner_class("GCB")) == (ck.Paths, ck.GCB)


def test_an_installed_plugin_is_listed_with_its_distribution(install):
    install("sound", SOUND, version="3.1")
    (info,) = [each for each in ck.list_plugins() if each.distribution != "cpmkit"]
    assert vars(info) == {
        "kind": "problem",
        "name": "Pair",
        "plugin": "sound",
        "distribution": "trial-sound",
        "version": "3.1",
        "unusable": None,
    }


@pytest.mark.parametrize(("source", "reason"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_reported_and_takes_nothing_down(install, source, reason):
    install("broken", source)
    install("sound", SOUND)
    (fault,) = [each for each in ck.list_plugins() if each.unusable]
    assert fault.distribution == "trial-broken"
    assert reason in fault.unusable
    assert ck.make_oracle(problem_class("Pair")(3)).argmin([3, 1, 2]).action.tolist() == [1, 2]
    assert ck.make_oracle(ck.TopK(3, 1), backend="native").argmin([3, 1, 2]).action.tolist() == [1]


def test_a_fault_spares_the_rest_of_its_own_plugin(install):
    source = SOUND.replace("[Pair]", "['junk', Pair]") + "\n    @ck.hookimpl\n    def cpmkit_learner(): ..."
    install("mixed", source)
    assert "Pair" in names("problem")
    assert len([each for each in ck.list_plugins() if each.unusable]) == 2


def test_of_two_plugins_with_one_name_the_first_by_distribution_keeps_it(install):
    install("b", SOUND)
    first = install("a", SOUND)
    assert problem_class("Pair").__module__ == first
    (fault,) = [each for each in ck.list_plugins() if each.unusable]
    assert (fault.distribution, "taken by trial-a" in fault.unusable) == ("trial-b", True)


def test_an_unknown_name_offers_the_nearest_and_names_broken_plugins(install):
    install("broken", "import not_installed")
    with pytest.raises(ck.InputError, match=r"(?s)Did you mean 'Matching'.*'broken' is broken.*not_installed"):
        problem_class("matchng")
    with pytest.raises(ck.BackendError, match=r"(?s)no backend 'gurobi'.*native, scipy.*not_installed"):
        ck.make_oracle(ck.TopK(3, 1), backend="gurobi")


def test_ctrl_c_during_an_import_gets_through(install):
    install("slow", "raise KeyboardInterrupt")
    with pytest.raises(KeyboardInterrupt):
        ck.list_plugins()


def test_a_plugin_may_use_the_registry_while_it_is_imported(install):
    install("eager", SOUND + "\n    ORACLE = ck.make_oracle(Pair(3))")
    assert problem_class("Pair").name == "Pair"
    assert not [each for each in ck.list_plugins() if each.unusable]


def test_a_built_in_oracle_imports_no_plugin_and_no_learner(install, tmp_path):
    install("sound", SOUND)
    script = (
        "import sys, cpmkit as ck; ck.make_oracle(ck.TopK(3, 1), backend='scipy');"
        "print([name for name in sys.modules if name.startswith(('trial_', 'cpmkit.learners', 'numba', 'ortools'))]);"
        "print('Pair' in [each.name for each in ck.list_plugins()])"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["[]", "True"]


def test_a_program_registers_a_module_with_hooks():
    module = ModuleType("local")
    module.cpmkit_problems = ck.hookimpl(lambda: [Triple])
    assert ck.register_plugin(module) == ck.register_plugin(module) == "local"
    assert problem_class("Triple") is Triple
    ck.unregister_plugin(module)
    assert "Triple" not in names("problem")


def test_a_program_registers_bare_classes_and_they_can_be_saved(tmp_path):
    class Mine(ck.Thompson): ...

    name = ck.register_plugin([Triple, Mine], name="mine")
    ck.save(Mine(ck.make_oracle(Triple(4), outcomes=ck.Rewards())), tmp_path / "state")
    assert type(ck.load(tmp_path / "state")) is Mine
    ck.unregister_plugin(name)
    with pytest.raises(ck.InputError, match="no problem 'Triple'"):
        ck.load(tmp_path / "state")


@pytest.mark.parametrize(
    ("plugin", "reason"),
    [
        ([Triple, type("TopK", (ck.Problem,), {})], "'TopK' is taken by cpmkit"),
        ([Triple, type("Triple", (ck.Problem,), {})], "'Triple' is taken"),
        ([Triple, 42], "42 is no problem class"),
        (Triple(3), "the class itself"),
        ("my_module", "Import my_module"),
        (object(), "It has no hook"),
        (None, "It has no hook"),
    ],
)
def test_a_faulty_registration_is_refused_whole(plugin, reason):
    before = ck.list_plugins()
    with pytest.raises(ck.InputError, match=reason):
        ck.register_plugin(plugin)
    assert ck.list_plugins() == before


def test_a_redefined_class_needs_the_old_one_unregistered():
    ck.register_plugin(Triple)
    newer = type("Triple", (ck.Problem,), {})
    with pytest.raises(ck.InputError, match=r"unregister_plugin\('Triple'\)"):
        ck.register_plugin(newer)
    ck.unregister_plugin("Triple")
    ck.register_plugin(newer)
    assert problem_class("Triple") is newer
    with pytest.raises(ck.InputError, match="uninstall"):
        ck.unregister_plugin("cpmkit")


def test_the_command_lists_everything_and_why_it_is_unusable(install):
    install("sound", SOUND)
    install("broken", "import not_installed")
    install("paid", backend(unusable="'No licence.'"))
    lines = [" ".join(line.split()) for line in CliRunner().invoke(main, ["plugins"]).stdout.splitlines()]
    assert lines.index("Problems") < lines.index("Pair trial-sound 1.2") < lines.index("Backends")
    assert "mine trial-paid 1.2 unusable: No licence." in lines
    assert lines[-2] == "Broken plugins"
    assert lines[-1].startswith("broken trial-broken 1.2 Importing trial_broken failed with ModuleNotFoundError")
    listed = json.loads(CliRunner().invoke(main, ["plugins", "--json"]).stdout)
    assert listed == [vars(each) for each in ck.list_plugins()]
