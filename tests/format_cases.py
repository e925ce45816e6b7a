"""The learners whose files are kept for each format version: every kind of saved state, and every problem class."""

import json
from contextlib import suppress

import numpy as np
from study_cases import LEARNERS, answer, on_crew, on_game, play

import cpmkit as ck

FEATURES = np.column_stack([np.ones(8), np.linspace(-1, 1, 8), np.arange(8) % 2])
ROADS = [("a", "b"), ("b", "c"), ("a", "c"), ("c", "d"), ("b", "d"), ("c", "b")]
TEAM = [("audio", "ana"), ("text", "bo")]
RULES = [ck.Budget(np.arange(8), 7, reserve=9), ck.Quota("right", at_least=0.2), ck.Switching(0.1, max_moves=2)]
PROBLEMS = {
    "TopK": lambda: ck.TopK(list("abcde"), 2),
    "Matching": lambda: ck.Matching(["audio", "text"], list("vwxyz"), demand=2),
    "Paths": lambda: ck.Paths(ROADS, "a", "d"),
    "SpanningTrees": lambda: ck.SpanningTrees(ROADS[:5]),
    "Ranking": lambda: ck.Ranking(list("abcd"), 2),
    "Knapsack": lambda: ck.Knapsack([2, 3, 4, 1.5], 6, labels=list("abcd")),
    "BinaryProgram": lambda: ck.BinaryProgram([[1, 1, 0], [0, 1, 1]], lower=1, upper=1, labels=list("abc")),
    "Explicit": lambda: ck.Explicit([[0, 1], [1, 2], [3]], list("abcd")),
}


def with_logged_sum(learner):
    learner.observe([[("audio", "ana"), ("text", "bo")]], [0.9])
    return learner


def with_open_contexts(learner):
    for shift in (0.25, 0.5):
        learner.ask(features=FEATURES + shift)
    return learner


def in_situations(learner):
    for day in range(12):
        situation = {"context": {"heat": day, "sky": "ab"[day % 2]}, "costs": {TEAM[0]: 0.1}, "include": TEAM[1:]}
        decision = learner.ask(problem=learner.oracle.problem.replace(demand={"audio": 2}), **situation)
        if day != 10:
            learner.tell(decision, answer(decision))
    return learner


def settled(learner):
    """Play a still world for so long that an index serves several rounds."""
    play(learner, 600)
    return learner


def on(problem, feedback=None):
    outcomes = ck.Rewards() if isinstance(problem, ck.Knapsack) else ck.Losses()
    return ck.make_oracle(problem, feedback=feedback, outcomes=outcomes)


def on_slate(feedback, items="abcde"):
    return ck.make_oracle(ck.Slate(list(items), 2), feedback=feedback, outcomes=ck.Rewards())


def contents(player):
    """Return, as JSON would hold it, all that a stored file must keep however its evidence is weighed."""
    learner = player.to_learner() if isinstance(player, ck.Study) else player
    found = {
        "class": type(learner).__name__,
        "problem": [type(player.oracle.problem).__name__, type(player.oracle.feedback).__name__, player.oracle.dim],
        "pending": [[each.id, each.items, each.probes, sorted(each.situation)] for each in player.pending()],
        # A Baseline's lead is an estimate, and version 2 did not show what a Quota owed or allowed.
        "accounts": [
            [
                each.rule,
                {
                    name: figure
                    for name, figure in each.figures.items()
                    if not name.startswith(("lead", "owed", "allowed"))
                },
            ]
            for each in player.standing()
        ],
    }
    if isinstance(player, ck.Study):
        history, seen = player.history(), player.observations()
        found["history"] = history[["id", "status", "items", "values", "replaced"]].to_numpy().tolist()
        found["keys"] = history["key"].dropna().tolist()
        found["values"] = [len(seen), seen["value"].sum(), seen["count"].sum()]
        found["settings"] = [player.max_open, player.keeps_chances, player.notes]
        with suppress(ck.InputError):
            gain = player.gain()
            found["control"] = [gain.value, gain.items, gain.share, gain.rounds, gain.controlled, gain.missing]
    return json.loads(json.dumps(found))


def measurements(player):
    """Return the measured means by position, or None for a learner that has none."""
    with suppress(ck.IncompatibleError):
        return {str(place): mean for place, mean in enumerate(player.estimate().mean.tolist()) if np.isfinite(mean)}


CASES = {
    **LEARNERS,
    "Thompson-sparse": lambda: ck.Thompson(on(ck.TopK([f"e{i}" for i in range(1250)], 3), ck.Aggregate(2)), seed=1),
    "Thompson-totals": lambda: ck.Thompson(on_crew(ck.FullBandit()), seed=1),
    "Thompson-mixed": lambda: with_logged_sum(ck.Thompson(on_crew(), seed=1)),
    "Thompson-features": lambda: ck.Thompson(on_crew(), seed=1, features=FEATURES),
    "Thompson-contexts": lambda: ck.Thompson(on_crew(), seed=1, features=FEATURES, prior=([0.4, 0, 0], 0.5)),
    "Thompson-prior": lambda: ck.Thompson(on_crew(), seed=1, prior=(np.linspace(0.3, 0.5, 8), 0.2), noise=0.05),
    "Thompson-prior-sums": lambda: ck.Thompson(on_crew(ck.Aggregate(2)), seed=1, prior=(0.4, np.arange(8) / 20)),
    "Thompson-paper": lambda: ck.Thompson(on_crew(), seed=1, tuning="paper"),
    "Thompson-game": lambda: ck.Thompson(on_game(), seed=1),
    "CombUCB-paper": lambda: ck.CombUCB(on_crew(), seed=1, tuning="paper"),
    "FPL-paper": lambda: ck.FPL(on_crew(), seed=1, tuning="paper", horizon=200),
    "FPL-full": lambda: ck.FPL(on_crew(ck.FullInformation()), seed=1),
    "FPL-high_probability": lambda: ck.FPL(on_crew(), seed=1, variant="high_probability"),
    "FPL-trix": lambda: ck.FPL(on_crew(), seed=1, variant="trix", tuning="paper"),
    "FPL-frechet": lambda: ck.FPL(on(PROBLEMS["TopK"]()), seed=1, variant="frechet"),
    "Exp2-totals": lambda: ck.Exp2(on_crew(ck.FullBandit()), seed=1),
    "Exp2-totals-paper": lambda: ck.Exp2(on_crew(ck.FullBandit()), seed=1, tuning="paper", horizon=200),
    "MirrorDescent-hybrid": lambda: ck.MirrorDescent(on_crew(), seed=1, potential="hybrid"),
    "MirrorDescent-paper": lambda: ck.MirrorDescent(on_crew(), seed=1, tuning="paper", horizon=200),
    **{name: lambda build=build: ck.Thompson(on(build()), seed=1) for name, build in PROBLEMS.items()},
}
ADDED_IN_VERSION_2 = {
    "Thompson-audits": lambda: ck.Thompson(on_crew(ck.Audit(1)), seed=1, explore=0.5, horizon=200),
    "Thompson-groups": lambda: ck.Thompson(on_crew(), seed=1, groups=[{"odd": [("audio", "007"), ("text", "007")]}]),
    "Thompson-situations": lambda: in_situations(ck.Thompson(on_crew(), seed=1)),
    "Thompson-situations-sums": lambda: in_situations(ck.Thompson(on_crew(ck.FullBandit()), seed=1)),
    "Thompson-rules": lambda: ck.Thompson(on_crew(), seed=1, rules=[*RULES, ck.Baseline(TEAM, tolerance=0.2)]),
    "FPL-rules": lambda: ck.FPL(on_crew(), seed=1, rules=RULES),
    "FPL-totals": lambda: ck.FPL(on_crew(ck.FullBandit()), seed=1),
    "Slate": lambda: ck.Thompson(
        on(ck.Slate(list("abcde"), 2).subject_to({"a": 1, "b": 1}, at_most=1), ck.PositionBias()), seed=1
    ),
    **{
        f"Thompson-{type(rule).__name__}": lambda rule=rule: ck.Thompson(on_crew(), seed=1, rules=[rule])
        for rule in [*RULES, ck.Baseline(TEAM, tolerance=0.2)]
    },
    "CombUCB-rules": lambda: ck.CombUCB(on_crew(), seed=1, rules=RULES),
    "Greedy-rules": lambda: ck.Greedy(on_crew(), seed=1, rules=RULES),
    "Thompson-cascade": lambda: ck.Thompson(on_slate(ck.Cascade()), seed=1),
    "CombUCB-cascade": lambda: ck.CombUCB(on_slate(ck.Cascade()), seed=1),
    "Thompson-positions": lambda: ck.Thompson(on_slate(ck.PositionBias([1, 0.5])), seed=1),
    "Thompson-half_life": lambda: ck.Thompson(on_crew(), seed=1, half_life=30),
    "Thompson-all-options": lambda: ck.Thompson(
        on_crew(), seed=1, features=FEATURES, prior=([0.4, 0, 0], 0.5), half_life=30, groups=[{"old": TEAM}]
    ),
    "Thompson-situations-probes": lambda: in_situations(ck.Thompson(on_crew(ck.Aggregate(2)), seed=1)),
    **{name: LEARNERS[name] for name in ("Greedy", "ESCB", "IDS", "Balaton")},
}
ADDED_IN_VERSION_3 = {"Thompson-settled": lambda: settled(ck.Thompson(on_crew(), seed=1))}
CASES |= ADDED_IN_VERSION_2 | ADDED_IN_VERSION_3
# What is done to a learner after its rounds, just before it is saved.
LAST_STEPS = {"Thompson-contexts": with_open_contexts}
