"""cpmkit beside other bandit libraries on the top 10 of 100 Bernoulli arms, timing only ask and tell.

Each adapter returns the two calls: `ask()` gives the chosen arms, and `tell(choice, rewards)` reports their rewards.
"""

import contextlib
import io
import time
from importlib.metadata import version

import numpy as np
import scipy.special

import cpmkit as ck

ARMS, CHOSEN, ROUNDS, SEEDS = 100, 10, 10_000, 5


def cpmkit(seed):
    learner = ck.auto_learner(ck.make_oracle(ck.TopK(ARMS, CHOSEN), outcomes=ck.Rewards()), seed=seed)
    return learner.ask, learner.tell


def obp(seed):
    from obp.policy import BernoulliTS

    policy = BernoulliTS(n_actions=ARMS, len_list=CHOSEN, random_state=seed)

    def tell(arms, rewards):
        for arm, reward in zip(arms.tolist(), rewards.tolist(), strict=True):
            policy.update_params(arm, int(reward))

    return policy.select_action, tell


def smpybandits(seed):
    # Its import needs a name that SciPy has dropped, and prints a page of notices.
    scipy.special.btdtri = scipy.special.betaincinv
    with contextlib.redirect_stdout(io.StringIO()):
        from SMPyBandits.Policies import Thompson

    np.random.seed(seed)  # noqa: NPY002 It knows only the global generator.
    policy = Thompson(ARMS)
    policy.startGame()

    def tell(arms, rewards):
        for arm, reward in zip(arms.tolist(), rewards.tolist(), strict=True):
            policy.getReward(arm, reward)

    return lambda: policy.choiceMultiple(CHOSEN), tell


def mabwiser(seed):
    from mabwiser.mab import MAB, LearningPolicy

    bandit = MAB(list(range(ARMS)), LearningPolicy.ThompsonSampling(), seed=seed)
    bandit.fit([], [])

    def ask():
        draws = bandit.predict_expectations()
        return np.array(sorted(draws, key=draws.get)[-CHOSEN:])

    return ask, bandit.partial_fit


def vowpalwabbit(seed):
    from vowpalwabbit import Workspace

    model, slots = Workspace(f"--ccb_explore_adf --softmax --lambda 20 --quiet --random_seed {seed}"), []
    header = ["ccb shared |S s", *(f"ccb action |A a{arm}" for arm in range(ARMS))]

    def ask():
        slots[:] = [each[0] for each in model.predict([*header, *["ccb slot |"] * CHOSEN])]
        return np.array([arm for arm, _ in slots])

    def tell(arms, rewards):
        seen = [f"ccb slot {arm}:{-reward}:{chance} |" for (arm, chance), reward in zip(slots, rewards, strict=True)]
        model.learn([*header, *seen])

    return ask, tell


def play(library, seed, rounds):
    """Return the seconds in ask and tell, and the regret."""
    rng = np.random.default_rng([seed, 1])
    means = rng.uniform(0.1, 0.9, ARMS)
    ask, tell = library(seed)
    seconds = earned = 0.0
    # This clock needs no system call, which would count for much in a fast round. Run on an idle machine.
    clock = time.perf_counter
    for outcomes in 1.0 * (rng.random((rounds, ARMS)) < means):
        start = clock()
        choice = ask()
        seconds += clock() - start
        arms = getattr(choice, "action", choice)
        rewards = outcomes[arms]
        start = clock()
        tell(choice, rewards)
        seconds += clock() - start
        assert len(set(arms.tolist())) == CHOSEN
        earned += means[arms].sum()
    return seconds, rounds * np.sort(means)[-CHOSEN:].sum() - earned


def main():
    libraries = [cpmkit, obp, smpybandits, mabwiser, vowpalwabbit]
    for library in libraries:
        play(library, 0, 20)
    runs = np.array([[play(library, seed, ROUNDS) for library in libraries] for seed in range(SEEDS)])
    print("| library | rounds a second | regret |\n|---|--:|--:|")
    for library, (seconds, regrets) in zip(libraries, runs.transpose(1, 2, 0), strict=True):
        name, error = f"{library.__name__} {version(library.__name__)}", regrets.std(ddof=1) / SEEDS**0.5
        print(f"| {name} | {ROUNDS / np.median(seconds):,.0f} | {regrets.mean():,.0f} ± {error:,.0f} |")


if __name__ == "__main__":
    main()
