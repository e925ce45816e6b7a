import pickle
import subprocess
import sys

import numpy as np
import pytest

import cpmkit as ck
from cpmkit.config.problem import build_problem
from cpmkit.config.schema import build_oracle, read_learner
from cpmkit.config.sections import Section

FILES = {
    "crew.csv": "Crew\nWorker;Shifts\nZoë;2\n007;1\n",
    "log.csv": "category,worker\naudio,zoë\nAudio,7\ntext,Zoë\ntext,Zoë\n",
    "links.csv": "source,target,weight\n1,2,4\n2,3,5\n1,3,10\n",
    "goods.csv": "name,size\ntent,2.5\nstove,1\n",
    "prior.csv": "worker,task,mean,sd\n007,text,0.9,0.1\nzoë,audio,0.2,0.3\n",
    "model.lp": "Maximize\n 2 a + 3 b\nSubject To\n a + b <= 1\nBinary\n a b\nEnd\n",
    "net.tntp": "<NUMBER OF LINKS> 1\n1 2 900 1 5 ;\n",
    "flow.tntp": "1 2 10 6.5\n",
}
CREW = """
[problem]
type = "Matching"
left = { file = "data/crew.csv", column = "worker" }
right = ["audio", "text"]
"""
STUDY = f'{CREW}[outcomes]\ntype = "Rewards"\n'


@pytest.fixture
def load(tmp_path):
    (tmp_path / "data").mkdir()
    for name, text in FILES.items():
        (tmp_path / "data" / name).write_text(text, encoding="utf-8")

    def load(text):
        (tmp_path / "study.toml").write_text(text, encoding="utf-8-sig")
        return Section.load(tmp_path / "study.toml")

    return load


def learner_of(root):
    named = build_problem(root)
    oracle = build_oracle(root, named)
    recipe = read_learner(root.section("learner", required=False), named)
    root.finish()
    return pickle.loads(pickle.dumps(recipe)).build(oracle)


@pytest.mark.parametrize(
    ("keys", "labels"),
    [
        ('type = "top-k", n = ["a", "b"], k = 1', ["a", "b"]),
        (
            'type = "Ranking", items = { file = "data/log.csv", column = "category" }, slots = 1',
            [("audio", 0), ("text", 0)],
        ),
        ('type = "Paths", edges = [[1, 2]], source = 1, target = 2', [(1, 2)]),
        ('type = "Paths", file = "data/net.tntp", source = "1", target = 2', [(1, 2)]),
        ('type = "SpanningTrees", file = "data/links.csv"', [("1", "2"), ("2", "3"), ("1", "3")]),
        ('type = "BinaryProgram", matrix = [[1, 1]], lower = -inf, upper = 1', [0, 1]),
        ('type = "BinaryProgram", file = "data/model.lp"', ["a", "b"]),
        ('type = "Explicit", actions = [[0], [1]], dim = 2', [0, 1]),
        ('type = "FiniteGame", loss = [[1, 0], [0, 1]], signals = [["a", "a"], ["a", "b"]]', [0, 1]),
    ],
)
def test_every_built_in_problem_can_be_named(load, keys, labels):
    assert list(build_problem(load(f"problem = {{ {keys} }}")).problem.labels) == labels


def test_columns_give_names_numbers_pairs_and_mappings(load):
    named = build_problem(
        load("""
        [problem]
        type = "Matching"
        left = { file = "data/log.csv", column = "category" }
        right = { file = "data/crew.csv", column = "worker" }
        allowed = { file = "data/log.csv", columns = ["category", "worker"] }
        capacity = { file = "data/crew.csv", column = "shifts", by = "worker" }
        demand = { AUDIO = 2 }
        """)
    )
    assert list(named.problem.labels) == [("audio", "Zoë"), ("audio", "007"), ("text", "Zoë")]
    assert (named.problem.demands.tolist(), named.problem.capacities.tolist()) == ([2, 1], [2, 1])
    assert named.columns.names == ("category", "worker")
    goods = (
        'sizes = { file = "data/goods.csv", column = "size" }, labels = { file = "data/goods.csv", column = "name" }'
    )
    bag = build_problem(load(f'problem = {{ type = "Knapsack", capacity = 3, {goods} }}')).problem
    assert (list(bag.labels), list(bag.sizes)) == (["tent", "stove"], [2.5, 1])


def test_a_node_typed_as_a_number_is_found_among_a_file_s_names(load):
    edges = '{ file = "data/links.csv", columns = ["source", "target"] }'
    root = load(f'problem = {{ type = "Paths", edges = {edges}, source = 1, target = 3, no_through = [2] }}')
    problem = build_problem(root).problem
    assert (problem.source, problem.no_through) == ("1", ("2",))


def test_ranges_and_priors_may_scale_the_file_s_weights(load):
    learner = learner_of(
        load("""
        problem = { type = "Paths", file = "data/links.csv", source = 1, target = 3 }
        outcomes = { type = "Losses", low = { times_weights = 1 }, high = { times_weights = 3, plus = 1 } }
        learner = { type = "Thompson", prior = { mean = { times_weights = 2 }, sd = 1 } }
        """)
    )
    assert (learner.low.tolist(), learner.high.tolist()) == ([4, 5, 10], [13, 16, 31])
    assert learner.prior[0].tolist() == [8, 10, 20]


def test_weights_keep_the_file_s_sense_and_a_second_path_is_relative_too(load):
    assert build_problem(load('problem = { type = "BinaryProgram", file = "data/model.lp" }')).weights.tolist() == [
        2,
        3,
    ]
    root = load('problem = { type = "Paths", file = "data/net.tntp", flow = "data/flow.tntp", source = 1, target = 2 }')
    assert build_problem(root).weights.tolist() == [6.5]


def test_a_whole_file_gives_the_learner_that_code_would(load):
    learner = learner_of(
        load(f"""
        backend = {{ type = "OR-Tools", time_limit = 5 }}
        feedback = {{ type = "Aggregate", size = 1 }}
        learner = {{ type = "thompson", seed = 3, prior = {{ file = "data/prior.csv", default = [0.5, 0.4] }} }}
        {STUDY}""")
    )
    oracle = ck.make_oracle(learner.oracle.problem, feedback=ck.Aggregate(1), outcomes=ck.Rewards())
    prior = [0.2, 0.5, 0.5, 0.9], [0.3, 0.4, 0.4, 0.1]
    twin = ck.Thompson(oracle, seed=3, prior=prior)
    np.testing.assert_equal(learner.prior, prior)
    assert (learner.oracle.backend, learner.oracle.options) == ("ortools", {"time_limit": 5})
    assert [learner.ask() for _ in range(8)] == [twin.ask() for _ in range(8)]


def test_defaults_and_a_learner_s_own_feedback(load):
    assert learner_of(load(STUDY)).oracle.feedback == ck.SemiBandit()
    root = load(f'feedback = "SemiBandit"\n[[learners]]\nfeedback = "full-bandit"\n{STUDY}')
    assert build_oracle(root, build_problem(root), root.sections("learners")[0]).feedback == ck.FullBandit()


class Shelf(ck.Problem):
    def __init__(self, widths: list[float], names: list[str]):
        self.widths = widths
        super().__init__(names)

    @classmethod
    def from_file(cls, path, *, rows=1):
        return cls([1.0] * rows, path.read_text().splitlines()[:rows])


class ShelfPlugin:
    @ck.hookimpl
    def cpmkit_problems(self):
        return [Shelf]


def test_a_plugin_s_problem_is_built_from_keywords_or_its_own_file(load):
    plugin = ShelfPlugin()
    ck.register_plugin(plugin)
    try:
        column = '{ file = "data/links.csv", column = "weight" }'
        shelf = build_problem(load(f'problem = {{ type = "Shelf", widths = {column}, names = {column} }}')).problem
        read = build_problem(load('problem = { type = "Shelf", file = "data/goods.csv", rows = 2 }')).problem
    finally:
        ck.unregister_plugin(plugin)
    assert (shelf.widths, list(shelf.labels)) == ([4, 5, 10], ["4", "5", "10"])
    assert list(read.labels) == ["name,size", "tent,2.5"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STUDY.replace("Matching", "Matchnig"), r"problem\.type: .*Did you mean 'Matching'"),
        (STUDY.replace("right", "rihgt"), r"problem\.rihgt: There is no such key\. Did you mean 'right'"),
        (STUDY.replace("right =", "#"), r"problem\.right: This key is missing"),
        (STUDY.replace("column", "colunm"), r"problem\.left\.column: .*Is 'colunm' meant"),
        (STUDY.replace('"worker"', '"workers"'), r"problem\.left: .*crew\.csv has no column 'workers'"),
        (STUDY.replace("crew.csv", "crw.csv"), r"problem\.left: .*Did you mean 'crew\.csv'"),
        (STUDY.replace("right", "demand = -1\nright"), r"problem\.demand: demand must be"),
        (STUDY.replace("right", "capacity = { txet = 2 }\nright"), r"problem\.capacity: .*Did you mean 'text'"),
        (STUDY.replace("right", 'label_columns = ["a"]\nright'), r"problem\.label_columns: "),
        (STUDY.replace("right", 'file = "data/crew.csv"\nright'), r"problem\.file: Matching is not read from one"),
        (CREW, "outcomes: This key is missing"),
        (STUDY.replace("Rewards", "Reward"), r"outcomes\.type: .*Did you mean 'Rewards'"),
        (STUDY + 'high = "1"', r"outcomes\.high: Expected a number"),
        (STUDY + "high = [1, 2]", r"outcomes\.high: high must have shape \(4,\)"),
        (STUDY + "high = { times_weights = 2 }", "has no weights"),
        (STUDY + "high = 1,5", "not valid TOML.* The line is 'high = 1,5'"),
        (STUDY + 'backend = "pulp"', r"outcomes\.backend: .*Move it above"),
        (STUDY + '[feedback]\ntype = "Aggregate"', r"feedback\.size: This key is missing"),
        (STUDY + "[lerner]", "lerner: There is no such key. Did you mean 'learner'"),
        (STUDY + "[learner]\nhalflife = 5", "learner: .*no option 'halflife'. Did you mean 'half_life'"),
        (STUDY + '[learner]\nbackend = "pulp"', r"learner\.backend: .*Move it above"),
        (STUDY + '[learner]\ngroups = { a = ["nobody"] }', r"learner\.groups\.a: There is no .* 'nobody'"),
        (STUDY + '[learner]\ngroups = [{ a = "x" }]', r"learner\.groups\[1\]\.a: Expected a list"),
        (STUDY + '[feedback]\ntype = "Audt"', r"feedback\.type: .*Did you mean 'Audit'"),
        (STUDY + '[feedback]\ntype = "Audit"\nsize = "2"', r"feedback\.size: Expected a whole number"),
        (STUDY + '[learner]\ntype = "Thompson"\nhalflife = 5', "Did you mean 'half_life'"),
        (STUDY + '[learner]\ntype = "Thompson"\nprior = { file = "data/prior.csv" }', "no row for 'Zoë->text' and 1"),
        (STUDY + '[backend]\ntype = "pulpp"', "backend: .*Did you mean 'pulp'"),
        ('problem = { type = "Matching", left = 1000000, right = 1000000 }', "more than the limit"),
        ('problem = { type = "Paths", file = "data/links.csv" }', r"problem\.source: This key is missing"),
    ],
)
def test_a_mistake_is_reported_by_file_and_key(load, text, message):
    with pytest.raises(ck.InputError, match=rf"study\.toml.*{message}"):
        learner_of(load(text))


def test_importing_the_schema_loads_nothing_heavy():
    heavy = "{'bs4', 'highspy', 'matplotlib', 'numba', 'openpyxl', 'pandas', 'scipy'}"
    code = f"import sys, cpmkit.config.schema; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
