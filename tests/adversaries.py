"""The adversarial learners' settings, and sequences that are built to beat them."""

import numpy as np

import cpmkit as ck

KINDS = {
    "FPL": (ck.FPL, {}),
    "FPL high_probability": (ck.FPL, {"variant": "high_probability"}),
    "FPL trix": (ck.FPL, {"variant": "trix"}),
    "FPL frechet": (ck.FPL, {"variant": "frechet"}),
    "Exp2": (ck.Exp2, {}),
    "MirrorDescent": (ck.MirrorDescent, {}),
    "MirrorDescent hybrid": (ck.MirrorDescent, {"potential": "hybrid"}),
}
FEEDBACKS = {"full": ck.FullInformation(), "semi": ck.SemiBandit(), "total": ck.FullBandit()}
CELLS = [
    *((kind, "full") for kind in KINDS if kind not in ("FPL high_probability", "FPL trix")),
    *((kind, "semi") for kind in KINDS),
    ("Exp2", "total"),
]


def build(kind, feedback, problem, *, outcomes=None, backend="auto", seed=0, **options):
    learner, preset = KINDS[kind]
    oracle = ck.make_oracle(problem, feedback=FEEDBACKS[feedback], outcomes=outcomes or ck.Losses(), backend=backend)
    return learner(oracle, seed=seed, **preset, **options)


def play(learner, table, exclude=()):
    """Play each row of outcomes, and return the actions as rows of zeros and ones."""
    played = np.zeros(np.shape(table))
    for marks, outcome in zip(played, np.asarray(table, dtype=float), strict=True):
        decision = learner.ask(exclude=exclude)
        learner.tell(decision, decision.view.apply(outcome))
        marks[decision.action] = 1
    return played


def coins(means, rounds, seed=0):
    return (np.random.default_rng([seed, 5]).random((rounds, len(means))) < means).astype(float)


def leader_trap(first, dim, rounds):
    """The elements in `first` and the others take turns to lose, so the leader is always about to."""
    turn = np.isin(np.arange(dim), first)
    return np.vstack([0.5 * turn, np.tile([~turn, turn], (rounds // 2, 1))])[:rounds]


def sleeper(steady, late, dim, rounds):
    """`steady` always loses 0.5. `late` loses 1, like the rest, for a fifth of the rounds and then nothing."""
    table = np.ones((rounds, dim))
    table[:, steady] = 0.5
    table[rounds // 5 :, late] = 0
    return table


def punisher(dim, memory=20):
    """Each element loses as often as it was played lately, but the first third never lose more than 0.6."""
    ceiling = np.where(np.arange(dim) < dim / 3, 0.6, 1)

    def answer(past):
        recent = np.concatenate([np.empty(0, dtype=int), *past[-memory:]])
        return np.minimum(0.3 + np.bincount(recent, minlength=dim) / memory, ceiling)

    return ck.Adversary(answer)
