"""Every built-in learner on a problem that suits it, and a world to play in, for the tests of saving and studies."""

import multiprocessing
import zlib

import numpy as np

import cpmkit as ck

WORKERS = ["ana", "Zoë", "007", "bo"]


def crew(workers=WORKERS):
    return ck.Matching(["audio", "text"], workers)


def on_crew(feedback=None, workers=WORKERS):
    return ck.make_oracle(crew(workers), feedback=feedback, outcomes=ck.Rewards())


def on_game():
    return ck.make_oracle(ck.FiniteGame([[1, 1], [1, 0], [0, 1]], [["a", "b"], ["c", "c"], ["c", "c"]]))


LEARNERS = {
    "Thompson": lambda: ck.Thompson(on_crew(), seed=1),
    "Thompson-sums": lambda: ck.Thompson(on_crew(ck.Aggregate(2)), seed=1, half_life=40, feedback_budget=0.8),
    "CombUCB": lambda: ck.CombUCB(on_crew(), seed=1),
    "GCB": lambda: ck.GCB(on_crew(ck.Aggregate(1)), seed=1),
    "GCB-paper": lambda: ck.GCB(on_crew(ck.Aggregate(1)), seed=1, tuning="paper"),
    "PEGE": lambda: ck.PEGE(on_crew(ck.FullBandit()), seed=1),
    "FPL": lambda: ck.FPL(on_crew(), seed=1),
    "Exp2": lambda: ck.Exp2(on_crew(), seed=1),
    "MirrorDescent": lambda: ck.MirrorDescent(on_crew(), seed=1),
    "CBP": lambda: ck.CBP(on_game(), seed=1),
    "Greedy": lambda: ck.Greedy(on_crew(), seed=1, optimism=1, epsilon=0.1),
    "ESCB": lambda: ck.ESCB(on_crew(), seed=1),
    "IDS": lambda: ck.IDS(on_crew(), seed=1),
    "Balaton": lambda: ck.Balaton(ck.make_oracle(ck.FiniteGame([[1, 0], [0, 1]], [["a", "a"], ["a", "b"]])), seed=1),
}
ON_CREW = [name for name in LEARNERS if name not in ("CBP", "Balaton")]


def skill(label):
    """Return a mean between 0.2 and 0.6 that depends only on the label, or 0.95 for the newcomer `star`."""
    return 0.95 if "star" in repr(label) else 0.2 + 0.4 * (zlib.crc32(repr(label).encode()) % 100) / 100


def answer(decision):
    """Return an observation that depends only on the decision, so that two learners meet the same world."""
    if decision.items[0] in (0, 1, 2) and len(decision.labels) <= 3:
        return np.eye(2)[int(decision.id % 4 == 0)] @ decision.matrix.toarray().T
    noise = np.random.default_rng(decision.id)
    return [sum(skill(label) + noise.uniform(-0.05, 0.05) for label in probe) for probe in decision.probes]


def wrong_answer(decision):
    """Return a valid observation other than `answer`'s."""
    right = np.asarray(answer(decision))
    return right[::-1] if decision.items[0] in (0, 1, 2) else np.array([float(len(each)) for each in decision.probes])


def report(player, decision):
    """Tell `answer`, or under a cascade a click on the first item whose answer is high."""
    if isinstance(player.oracle.feedback, ck.Cascade):
        values = zip(decision.items, answer(decision), strict=True)
        player.tell(decision, clicked=[item for item, value in values if value > 0.15 + decision.id % 7 / 10][:1])
    else:
        player.tell(decision, answer(decision))


def play(player, rounds, *, lag=0):
    """Play with feedback `lag` rounds late, and return what was decided."""
    played = []
    for _ in range(rounds):
        decision = player.ask()
        played.append((decision.id, decision.items, decision.probes))
        for due in player.pending() if lag else [decision]:
            if due.id <= decision.id - lag:
                report(player, due)
    return played


def assert_same_state(one, other):
    """Compare nested states, numbers to rounding."""
    if isinstance(one, dict):
        assert one.keys() == other.keys()
        # A projection's warm start is no knowledge.
        for key in one.keys() - {"hint"}:
            assert_same_state(one[key], other[key])
    elif isinstance(one, list | tuple):
        for first, second in zip(one, other, strict=True):
            assert_same_state(first, second)
    elif isinstance(one, np.ndarray | float):
        np.testing.assert_allclose(np.asarray(one, dtype=float), np.asarray(other, dtype=float), rtol=1e-9, atol=1e-9)
    else:
        assert one == other


def launch(job, *arguments):
    """Run `job(send, *arguments)` in a forked process. Return it, and the end of a pipe that `send` writes to."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=job, args=(sender.send, *arguments), daemon=True)
    process.start()
    sender.close()
    return process, receiver


def drain(process, receiver):
    messages = []
    with receiver:
        try:
            while receiver.poll(120):
                messages.append(receiver.recv())
        except EOFError:
            process.join()
    return messages


def assert_knows_its_history(study):
    """Check a study of Thompson on the crew against a learner that reads its values. Return the ids that were told."""
    study.check()
    history, seen = study.history(), study.observations()
    assert history["id"].tolist() == list(range(1, study.rounds + 1))
    fresh = LEARNERS["Thompson"]()
    fresh.observe(seen["probe"], seen["value"].tolist())
    np.testing.assert_allclose(study.estimate().mean, fresh.estimate().mean, atol=1e-12)
    np.testing.assert_allclose(study.estimate().sd, fresh.estimate().sd, rtol=1e-6)
    return set(history["id"][history["status"] == "told"])
