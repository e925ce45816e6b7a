"""cpmkit beside other bandit libraries: on the top 10 of 100 Bernoulli arms and, given a data folder, on real data.

Each adapter returns two calls: `ask` gives the chosen arms, and `tell(choice, rewards)` reports their rewards.
"""

import contextlib
import io
import sys
import time
from collections import deque
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.special

import cpmkit as ck

ARMS, CHOSEN, ROUNDS, SEEDS = 100, 10, 10_000, 5
BATCHES = (10, 100, 1000)
LABELS, PICKED, PASSES, YEAST_SEEDS = 14, 3, 2, 3
TRIPS = 2000
LATE = 20
SENSORS, FASTEST, STEPS, STRETCHES = 30, 5, 600, 5


def top(arms, chosen, seed):
    return ck.auto_learner(ck.make_oracle(ck.TopK(arms, chosen), outcomes=ck.Rewards()), seed=seed)


def cpmkit(seed):
    learner = top(ARMS, CHOSEN, seed)
    return learner.ask, learner.tell


def obp(seed):
    from obp.policy import BernoulliTS

    policy = BernoulliTS(n_actions=ARMS, len_list=CHOSEN, random_state=seed)

    def tell(arms, rewards):
        for arm, reward in zip(arms.tolist(), rewards, strict=True):
            policy.update_params(arm, int(reward))

    return policy.select_action, tell


def smpybandits_policies():
    # Its import needs a name that SciPy has dropped, and prints a page of notices.
    scipy.special.btdtri = scipy.special.betaincinv
    with contextlib.redirect_stdout(io.StringIO()):
        from SMPyBandits import Policies
    return Policies


def smpybandits(seed, policy=None, chosen=CHOSEN):
    np.random.seed(seed)  # noqa: NPY002 It knows only the global generator.
    policy = policy or smpybandits_policies().Thompson(ARMS)
    policy.startGame()

    def tell(arms, rewards):
        for arm, reward in zip(arms.tolist(), rewards, strict=True):
            policy.getReward(arm, reward)

    return lambda: policy.choiceMultiple(chosen), tell


def mabwiser(seed):
    from mabwiser.mab import MAB, LearningPolicy

    bandit = MAB(list(range(ARMS)), LearningPolicy.ThompsonSampling(), seed=seed)
    bandit.fit([], [])

    def ask():
        draws = bandit.predict_expectations()
        return np.array(sorted(draws, key=draws.get)[-CHOSEN:])

    return ask, bandit.partial_fit


def vowpalwabbit(seed, options="--softmax --lambda 20", count=ARMS, chosen=CHOSEN):
    from vowpalwabbit import Workspace

    model, slots = Workspace(f"--ccb_explore_adf {options} --quiet --random_seed {seed}"), []
    header = ["ccb shared |S s", *(f"ccb action |A a{arm}" for arm in range(count))]

    def ask():
        slots[:] = [each[0] for each in model.predict([*header, *["ccb slot |"] * chosen])]
        return np.array([arm for arm, _ in slots])

    def tell(arms, rewards):
        seen = [f"ccb slot {arm}:{-reward}:{chance} |" for (arm, chance), reward in zip(slots, rewards, strict=True)]
        model.learn([*header, *seen])

    return ask, tell


def one_by_one(library, seed, outcomes):
    """Return the CPU seconds and each round's arms."""
    (ask, tell), played = library(seed), []
    start = time.process_time()
    for row in outcomes:
        choice = ask()
        played.append(arms := getattr(choice, "action", choice))
        tell(choice, row[arms].tolist())
    return time.process_time() - start, played


def late_by_label(seed, outcomes):
    learner, played, waiting = top(ARMS, CHOSEN, seed), [], deque()
    start = time.process_time()
    for row in outcomes:
        decision = learner.ask()
        played.append(decision.action)
        waiting.append((decision.id, dict(zip(decision.items, row[decision.action].tolist(), strict=True))))
        if len(waiting) > LATE:
            learner.tell(*waiting.popleft())
    return time.process_time() - start, played


def in_batches(size, seed, outcomes):
    learner, played = top(ARMS, CHOSEN, seed), []
    start = time.process_time()
    for first in range(0, len(outcomes), size):
        rows = outcomes[first : first + size]
        decisions = learner.ask_many(len(rows))
        played.append(arms := np.array([each.action for each in decisions]))
        learner.tell_many(zip(decisions, np.take_along_axis(rows, arms, axis=1).tolist(), strict=True))
    return time.process_time() - start, np.concatenate(played)


def regret_of(play, seed, rounds):
    """Return the CPU seconds and the regret."""
    rng = np.random.default_rng([seed, 1])
    means = rng.uniform(0.1, 0.9, ARMS)
    seconds, played = play(seed, 1.0 * (rng.random((rounds, ARMS)) < means))
    assert all(len(set(arms.tolist())) == CHOSEN for arms in played)
    return seconds, rounds * np.sort(means)[-CHOSEN:].sum() - means[np.array(played)].sum()


def cpmkit_with_contexts(seed):
    learner = top(LABELS, PICKED, seed)
    return lambda features: learner.ask(context=features), learner.tell


def cpmkit_without_contexts(seed):
    learner = top(LABELS, PICKED, seed)
    return lambda features: learner.ask(), learner.tell


def mabwiser_linucb(seed):
    from mabwiser.mab import MAB, LearningPolicy

    bandit, shown = MAB(list(range(LABELS)), LearningPolicy.LinUCB(alpha=1, l2_lambda=3), seed=seed), []

    def ask(features):
        # Of length about 1, and with an intercept, which it does not add itself.
        context = np.append(features / len(features) ** 0.5, 1)[None]
        if not shown:
            bandit.fit(np.zeros(1, dtype=int), np.zeros(1), 0 * context)
        shown[:] = [context]
        bounds = bandit.predict_expectations(context)
        return np.array(sorted(bounds, key=bounds.get)[-PICKED:])

    return ask, lambda arms, rewards: bandit.partial_fit(arms, rewards, shown[0].repeat(PICKED, axis=0))


def vowpalwabbit_squarecb(seed):
    from vowpalwabbit import Workspace

    options = f"--ccb_explore_adf --squarecb --gamma_scale 100 --coin -l 0.25 -q SA --quiet --random_seed {seed}"
    model, header, slots = Workspace(options), [], []

    def ask(features):
        shared = " ".join(f"{place}:{value:.4g}" for place, value in enumerate(features / len(features) ** 0.5, 1))
        header[:] = [f"ccb shared |S {shared}", *(f"ccb action |A a{arm}" for arm in range(LABELS))]
        slots[:] = [each[0] for each in model.predict([*header, *["ccb slot |"] * PICKED])]
        return np.array([arm for arm, _ in slots])

    def tell(arms, rewards):
        seen = [f"ccb slot {arm}:{-reward}:{chance} |" for (arm, chance), reward in zip(slots, rewards, strict=True)]
        model.learn([*header, *seen])

    return ask, tell


def read_yeast(data):
    """Return the standardised features, which the other libraries need, and the labels."""
    table = np.loadtxt(data / "labels" / "yeast.csv.gz", delimiter=",", skiprows=1)
    features = table[:, :-LABELS]
    return (features - features.mean(axis=0)) / features.std(axis=0), table[:, -LABELS:]


def labels_found(features, labels, library, seed, rounds):
    """Return the CPU seconds and the mean number of true labels among those picked."""
    rng = np.random.default_rng([seed, 2])
    order = np.concatenate([rng.permutation(len(labels)) for _ in range(PASSES)])[:rounds]
    (ask, tell), found = library(seed), 0.0
    start = time.process_time()
    for row in order:
        choice = ask(features[row])
        rewards = labels[row, getattr(choice, "action", choice)]
        tell(choice, rewards)
        found += rewards.sum()
    return time.process_time() - start, found / rounds


def mabwiser_window(window, epsilon, seed):
    """MABWiser cannot forget, so it is fitted anew on the latest rounds. An arm that they lack is tried again."""
    from mabwiser.mab import MAB, LearningPolicy

    bandit, recent = MAB(list(range(SENSORS)), LearningPolicy.EpsilonGreedy(epsilon), seed=seed), deque(maxlen=window)
    bandit.fit([], [])

    def ask():
        means = bandit.predict_expectations()
        return np.array(sorted(means, key=lambda arm: means[arm] or np.inf)[-FASTEST:])

    def tell(arms, rewards):
        recent.append((arms, rewards))
        bandit.fit(*map(np.concatenate, zip(*recent, strict=True)))

    return ask, tell


def settings_for_drift():
    """Return each library's settings by name, as functions of the seed."""
    policies = smpybandits_policies()

    def smpy(kind, seed, **options):
        return smpybandits(seed, kind(SENSORS, **options), FASTEST)

    def ours(seed):
        learner = top(SENSORS, FASTEST, seed)
        return learner.ask, learner.tell

    return {
        "cpmkit": {"untuned": ours},
        "SMPyBandits": {
            f"DiscountedThompson, gamma {gamma}": partial(smpy, policies.DiscountedThompson, gamma=gamma)
            for gamma in (0.99, 0.999, 0.9999)
        }
        | {
            f"SWUCB, tau {tau}, alpha {alpha}": partial(smpy, policies.SWUCB, tau=tau, alpha=alpha)
            for tau in (50, 200, 800)
            for alpha in (0.0001, 0.001, 0.01)
        },
        "MABWiser": {
            f"EpsilonGreedy, window {window}, epsilon {epsilon}": partial(mabwiser_window, window, epsilon)
            for window in (20, 60, 200, 600)
            for epsilon in (0, 0.03)
        },
        "Vowpal Wabbit": {
            f"CCB, {options}": partial(vowpalwabbit, options=options, count=SENSORS, chosen=FASTEST)
            for rate in (0.03, 0.1, 0.5)
            for exploring in ("--epsilon 0.02", "--softmax --lambda 100")
            for options in [f"{exploring} -l {rate} --power_t 0"]
        },
    }


def recorded_speeds(data):
    """Print each library's best setting, picked with hindsight, on stretches of motorway speeds."""
    speeds = pd.read_csv(data / "replays" / "la_speeds.csv.gz", index_col=0).to_numpy(float)
    rng, top_speed = np.random.default_rng(0), speeds.max()
    starts = rng.integers(len(speeds) - STEPS, size=STRETCHES)
    tables = [speeds[start : start + STEPS, rng.choice(speeds.shape[1], SENSORS, replace=False)] for start in starts]

    def measure(library):
        runs = [one_by_one(library, seed, table / top_speed) for seed, table in enumerate(tables)]
        found = [
            np.take_along_axis(table, np.array(played), 1) for table, (_, played) in zip(tables, runs, strict=True)
        ]
        lost = [np.sort(table)[:, -FASTEST:].mean() - each.mean() for table, each in zip(tables, found, strict=True)]
        return np.mean(lost), np.std(lost, ddof=1) / STRETCHES**0.5, STEPS / np.median([each[0] for each in runs])

    print("\n| library | best setting | rounds a second | mph below each round's fastest |\n|---|---|--:|--:|")
    for name, settings in settings_for_drift().items():
        (lost, error, speed), setting = min((measure(library), setting) for setting, library in settings.items())
        print(f"| {name} | {setting} (of {len(settings)}) | {speed:,.0f} | {lost:.2f} ± {error:.2f} |", flush=True)


def milliseconds_a_trip(data, seed, trips):
    """Time `replace`, `ask` and `tell` between random zones of Chicago."""
    files = [data / "roads" / f"ChicagoSketch_{kind}.tntp" for kind in ("net", "flow")]
    empty, usual = ck.read_tntp(files[0], 1, 2), ck.read_tntp(files[0], 1, 2, flow=files[1]).weights
    roads, rng = empty.problem, np.random.default_rng(seed)
    oracle = ck.make_oracle(roads, outcomes=ck.Losses(0, 4 * usual, out_of_range="accept"))
    learner = ck.auto_learner(oracle, seed=seed)
    ends = [(rng.choice(387, 2, replace=False) + 1).tolist() for _ in range(trips)]
    times = usual * rng.lognormal(0, 0.2, (trips, roads.dim))
    start = time.process_time()
    for (source, target), row in zip(ends, times, strict=True):
        decision = learner.ask(problem=roads.replace(source=source, target=target))
        learner.tell(decision, row[decision.action])
    return 1000 * (time.process_time() - start) / trips


def table(entries, measure, rounds, seeds, what, digits):
    """Warm each entry up, play them by turns, and print the median speed and the mean result."""
    for entry in entries.values():
        measure(entry, 0, 200)
    runs = np.array([[measure(entry, seed, rounds) for entry in entries.values()] for seed in range(seeds)])
    print(f"\n| library | rounds a second | {what} |\n|---|--:|--:|")
    for name, (seconds, results) in zip(entries, runs.transpose(1, 2, 0), strict=True):
        mean, error = results.mean(), results.std(ddof=1) / seeds**0.5
        print(f"| {name} | {rounds / np.median(seconds):,.0f} | {mean:,.{digits}f} ± {error:,.{digits}f} |", flush=True)


def main(data=None):
    libraries = [cpmkit, obp, smpybandits, mabwiser, vowpalwabbit]
    plays = {f"{each.__name__} {version(each.__name__)}": partial(one_by_one, each) for each in libraries}
    plays[f"cpmkit, told {LATE} rounds late by label"] = late_by_label
    plays |= {f"cpmkit, batches of {size:,}": partial(in_batches, size) for size in BATCHES}
    table(plays, regret_of, ROUNDS, SEEDS, "regret", 0)
    if data is None:
        print(f"\nFor the real data, run {Path(__file__).name} with the folder of the data sets as its argument.")
        return
    recorded_speeds(Path(data))
    features, labels = read_yeast(Path(data))
    libraries = [cpmkit_with_contexts, cpmkit_without_contexts, mabwiser_linucb, vowpalwabbit_squarecb]
    named = {each.__name__.replace("_", " "): each for each in libraries}
    table(named, partial(labels_found, features, labels), PASSES * len(labels), YEAST_SEEDS, "true labels", 3)
    median = np.median([milliseconds_a_trip(Path(data), seed, TRIPS) for seed in range(SEEDS)])
    print(f"\nChicago: {median:.2f} ms a trip")


if __name__ == "__main__":
    main(*sys.argv[1:])
