import itertools
import math

import numpy as np
import pytest
from adversaries import build, coins, play
from scipy import integrate, stats

import cpmkit as ck
from cpmkit.learners.adversarial.noise import NoiseTable


class Script:
    """Stands in for a noise table, and hands out two rows at a time so that every loop must come round."""

    def __init__(self, rows):
        self.table = np.array(rows, dtype=float)

    def rows(self, start, most):
        return self.table[start : start + min(most, 2)]


def literal(size, table, rate, cap, choice_noise, resampling_noise, damp=lambda x: x):
    """The paper's box, on top-k. Like the learner, it does not resample a loss of zero."""
    estimates, position, played = np.zeros(table.shape[1]), itertools.count(), np.zeros(table.shape)

    def leader(noise):
        return np.argsort(rate * estimates - noise)[:size]

    for now, losses in enumerate(table):
        action = leader(choice_noise.rows(now, 1)[0])
        played[now, action] = 1
        if cap is None:
            estimates += losses
            continue
        counts = {element: cap for element in action if losses[element]}
        waiting = set(counts)
        for draw in range(1, cap):
            if not waiting:
                break
            for element in waiting & set(leader(resampling_noise.rows(next(position), 1)[0])):
                counts[element] = draw
                waiting.remove(element)
        for element, count in counts.items():
            estimates[element] += damp(count * losses[element])
    return played


@pytest.mark.parametrize("case", ["full", "semi", "high_probability", "2013", "uncapped"])
def test_paper_tuning_is_the_published_algorithm_step_for_step(case):
    dim, size, rounds = 200, 7, 600
    entropy, beta = math.log(dim / size) + 1, math.sqrt(size / (dim * rounds))
    older = math.log(dim) + 1
    options = {"2013": {"tuning": "paper-2013"}, "uncapped": {"resamples": math.inf}}.get(case, {})
    kind, feedback, rate, cap, damp = {
        "2013": (
            "FPL",
            "semi",
            math.sqrt(older / (2 * dim * rounds)),
            math.ceil(math.sqrt(dim * rounds) / (math.e * size * math.sqrt(2 * older))),
            lambda x: x,
        ),
        "uncapped": ("FPL", "semi", math.sqrt(entropy / (2 * dim * rounds)), 10**18, lambda x: x),
        "full": ("FPL", "full", math.sqrt(entropy / (size * rounds)), None, None),
        "semi": (
            "FPL",
            "semi",
            math.sqrt(entropy / (2 * dim * rounds)),
            math.ceil(math.sqrt(dim * rounds) / (math.e * size * math.sqrt(2 * entropy))),
            lambda x: x,
        ),
        "high_probability": (
            "FPL high_probability",
            "semi",
            math.sqrt(entropy / (dim * rounds)),
            math.ceil(math.sqrt(dim * rounds / size)),
            lambda x: math.log1p(beta * x) / beta,
        ),
    }[case]
    table = coins(np.linspace(0.1, 0.9, dim), rounds)
    learner = build(kind, feedback, ck.TopK(dim, size), horizon=rounds, **{"tuning": "paper"} | options)
    noises = [NoiseTable(each.seed, dim, frechet=False) for each in (learner._choice_noise, learner._resampling_noise)]
    assert np.array_equal(play(learner, table), literal(size, table, rate, cap, *noises, damp))


def estimate_after(kind, script, cap):
    """Play arm 0 of 2, see a loss of 0.5, and resample by the script: arm 0 comes up again where it is true."""
    learner = build(kind, "semi", ck.TopK(2, 1), tuning="paper", horizon=100, resamples=cap)
    learner._choice_noise = Script([[0.01, 0]])
    learner._resampling_noise = Script([[0.01, 0] if hit else [0, 0.01] for hit in script])
    learner.tell(learner.ask(), [0.5])
    return learner._excess[0]


def exact_mean(kind, chance, cap):
    scripts = itertools.product([True, False], repeat=cap - 1)
    return sum(chance ** sum(s) * (1 - chance) ** (len(s) - sum(s)) * estimate_after(kind, s, cap) for s in scripts)


@pytest.mark.parametrize("cap", [1, 2, 3, 6])
def test_the_count_has_the_exact_expectation_of_a_capped_geometric(cap):
    assert exact_mean("FPL", 0.3, cap) == pytest.approx(0.5 * (1 - 0.7**cap) / 0.3, abs=1e-12)


def test_the_high_probability_estimate_has_its_exact_expectation():
    beta, chances = math.sqrt(1 / 200), [0.3, 0.7 * 0.3, 0.7**2 * 0.3, 0.7**3]
    expected = sum(chance * math.log1p(beta * 0.5 * count) / beta for count, chance in enumerate(chances, 1))
    assert exact_mean("FPL high_probability", 0.3, 4) == pytest.approx(expected, abs=1e-12)


def test_trix_divides_by_the_chance_plus_gamma():
    gamma = math.log(2) + 1  # m·η in the first round.
    tail = (0.7 / (1 + gamma)) ** 7
    assert exact_mean("FPL trix", 0.3, 7) == pytest.approx(0.5 * (1 - tail) / (0.3 + gamma), abs=1e-12)


def test_conditional_resampling_raises_the_chance_by_exactly_rank_over_k():
    learner = build("FPL frechet", "semi", ck.TopK(5, 2), tuning="paper")
    totals, element, leaders = np.array([0.0, 0.7, 1.1, 1.6, 2.9]), 3, np.arange(4)
    # Every order of five values is as likely as any other, as for independent draws.
    noise = np.array(list(itertools.permutations([0.3, 0.9, 1.4, 2.5, 4.1])))

    def chance(rows):
        return learner.oracle.argmin_batch(totals - rows)[:, element].mean()

    class Fixed:
        def __init__(self, place):
            self.integers = lambda high, size: np.full(size, place)

    conditional = []
    for place in range(2):
        learner.rng = Fixed(place)
        conditional.append(chance(learner._promoted(noise, element, leaders)))
    assert np.mean(conditional) == pytest.approx(chance(noise) * 4 / 2, abs=1e-12)


@pytest.mark.parametrize("kind", ["FPL", "FPL frechet"])
def test_late_feedback_is_resampled_from_the_distribution_and_exclusions_of_its_round(kind):
    learner = build(kind, "semi", ck.TopK(6, 2), tuning="paper", horizon=1, resamples=10_000)
    learner._excess[:] = [0, 0, 1, 2, 3, 4]
    learner._fixed = (3.0, 1)
    decisions = [learner.ask(exclude=[0]) for _ in range(3000)]
    weights = np.zeros(6)
    for decision in decisions:
        # Whatever is learnt meanwhile must not matter.
        learner._excess[:] = before = [0, 500, 0, 300, 0, 0]
        learner.tell(decision, [1, 1])
        weights += learner._excess - before
    assert weights / 3000 == pytest.approx([0, 1, 1, 1, 1, 1], abs=0.2)


@pytest.mark.parametrize(
    ("kind", "law"),
    [("FPL", stats.expon()), ("FPL frechet", stats.invweibull(2)), ("FPL trix", stats.truncexpon(math.log(4)))],
)
def test_the_chance_of_the_worse_arm_is_the_integral_of_the_noise(kind, law):
    learner = build(kind, "semi", ck.TopK(2, 1), tuning="paper", horizon=1)
    learner._excess[:], learner._fixed = [0, 1], (2.0, 1)
    exact = integrate.quad(lambda u: law.sf(law.ppf(u) + 0.5), 0, 1)[0]
    share = np.mean([learner.ask().action[0] for _ in range(10_000)])
    assert share == pytest.approx(exact, abs=4 * math.sqrt(exact * (1 - exact) / 10_000))


def test_trix_sets_its_rate_from_the_estimated_losses():
    learner = build("FPL trix", "semi", ck.TopK(8, 2), tuning="paper")
    play(learner, coins(np.full(8, 0.5), 50))
    entropy = math.log(4) + 1
    assert 1 / learner.ask().memo[2] == pytest.approx(math.sqrt(entropy / (1 / entropy + learner._excess.sum())))


def test_losses_of_zero_need_no_resampling():
    learner = build("FPL", "semi", ck.TopK(30, 3), tuning="paper", horizon=10_000)
    play(learner, np.zeros((50, 30)))
    assert learner.oracle.calls == 50


@pytest.mark.parametrize("kind", ["FPL", "FPL trix", "FPL frechet"])
def test_expected_calls_stay_under_dim_whatever_the_cap(kind):
    learner = build(kind, "semi", ck.TopK(12, 3), resamples=10**6)
    play(learner, coins(np.linspace(0.4, 0.6, 12), 1500))
    # One call chooses. The bound holds in expectation, and a run strays a little.
    assert learner.oracle.calls / 1500 < 1 + 1.2 * 12


def test_the_default_cap_grows_and_resamples_fixes_it():
    growing, fixed = (build("FPL", "semi", ck.TopK(9, 2), resamples=each) for each in (None, 5))
    caps = [[each.ask().memo[3] for _ in range(400)] for each in (growing, fixed)]
    assert caps[0][-1] > 5 * caps[0][0]
    assert set(caps[1]) == {5}


def test_a_solver_that_fails_while_resampling_changes_nothing(monkeypatch):
    learner, twin = (build("FPL", "semi", ck.TopK(9, 2)) for _ in range(2))
    decision = learner.ask()

    def fail(*arguments):
        raise ck.BackendError("timed out")

    with monkeypatch.context() as patch:
        patch.setattr(learner.oracle, "first_hits", fail)
        with pytest.raises(ck.BackendError):
            learner.tell(decision, [1, 0])
    learner.tell(decision, [1, 0])
    twin.tell(twin.ask(), [1, 0])
    table = coins(np.full(9, 0.5), 50)
    assert np.array_equal(play(learner, table), play(twin, table))


def test_semi_bandit_variants_are_refused_under_full_information():
    with pytest.raises(ck.IncompatibleError, match="Under full information, omit it"):
        build("FPL trix", "full", ck.TopK(3, 1))


def test_a_learner_without_a_cap_is_saved(tmp_path):
    learner, table = build("FPL", "semi", ck.TopK(9, 2), resamples=math.inf), coins(np.full(9, 0.5), 30)
    decision = learner.ask()
    ck.save(learner, tmp_path / "learner")
    twin = ck.load(tmp_path / "learner")
    for each in (learner, twin):
        each.tell(decision.id, [1, 0])
    assert np.array_equal(play(learner, table), play(twin, table))


@pytest.mark.parametrize(
    ("feedback", "options", "cure"),
    [
        ("total", {"tuning": "paper", "horizon": 10}, "Use the default tuning"),
        ("total", {"resamples": math.inf}, "Give a finite resamples="),
        ("total", {"variant": "trix"}, "Under totals, omit it"),
        ("semi", {"tuning": "paper-2013", "variant": "frechet"}, "came after 2013"),
    ],
)
def test_options_that_do_not_go_together_are_refused(feedback, options, cure):
    with pytest.raises(ck.IncompatibleError, match=cure):
        build("FPL", feedback, ck.TopK(3, 1), **options)
