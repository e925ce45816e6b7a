"""Oracles and learners as plain data, rebuilt only from classes that are registered by name."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cpmkit.core.errors import CpmkitError, InputError
from cpmkit.core.feedback.models import Feedback, LinearFeedback
from cpmkit.core.feedback.outcomes import Losses, Outcomes, Rewards
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.core.state import State
from cpmkit.registry.catalogue import is_newer, learner_class, problem_class, stored_class, supplied
from cpmkit.registry.oracles import BackendOracle, make_oracle
from cpmkit.registry.plugin import Kind
from cpmkit.saving.packing import UnstorableError, damaged, pack, unpack

_OUTCOMES: dict[str, type[Outcomes]] = {kind.__name__: kind for kind in (Rewards, Losses)}
_CODE: State = {"state": None, "reason": "it holds code"}


class OracleNeededError(InputError):
    """Part of an oracle could not be stored, so the user must supply it."""


def oracle_recipe(oracle: OracleSpec) -> State:
    """Describe an oracle. A part that is not plain data, such as a function, has a reason in place of its state."""
    problem, feedback, outcomes = oracle.problem, oracle.feedback, oracle.outcomes
    assert outcomes is not None
    stored = _storable(problem.to_state)
    if _shadows(type(problem), problem_class):
        stored = {"state": None, "reason": "another class is registered under its name"}
    labels = _digest(problem) if stored["state"] is None else None
    limits = {"limits": problem.sum_limits_state()} if problem.sum_limits else {}
    backend = _storable(lambda: oracle.options) if isinstance(oracle, BackendOracle) else _CODE
    return {
        "problem": {**_naming(problem), "labels": labels, **stored, **limits},
        "feedback": None if feedback == problem.feedback else _feedback_recipe(feedback),
        "outcomes": {"name": "Losses" if outcomes.sign > 0 else "Rewards", "state": outcomes.to_state()},
        "backend": {"name": oracle.backend, "auto": oracle.automatic, **backend},
    }


def proven_recipe(oracle: OracleSpec) -> State:
    """Describe an oracle for a file, without the state of a user's problem that would not come back the same."""
    recipe, problem = oracle_recipe(oracle), oracle.problem
    if (state := recipe["problem"]["state"]) is None or problem.state_is_proven:
        return recipe
    try:
        twin = type(problem).from_state(unpack(pack(state), problem.name))
        if twin.labels == problem.labels and pack(twin.to_state()) == pack(state):
            return recipe
        reason = "from_state builds another problem than to_state described"
    except Exception as error:
        reason = f"from_state fails on what to_state returns ({type(error).__name__}: {error})"
    return recipe | {"problem": recipe["problem"] | {"labels": _digest(problem), "state": None, "reason": reason}}


def can_build(recipe: State) -> bool:
    """Return whether the description is enough to build the oracle again."""
    try:
        _class_of("problem", recipe["problem"], "It")
    except InputError:
        return False
    return all(part is None or part["state"] is not None for part in recipe.values())


def build_oracle(recipe: State, source: object, problem: Problem | None = None) -> OracleSpec:
    """Build the oracle that `oracle_recipe` described, around its problem if that is built already."""
    problem = build_problem(recipe, source) if problem is None else problem
    state = recipe["feedback"] and _state_of(recipe, "feedback", source)
    oracle = make_oracle(
        problem,
        feedback=recipe["feedback"] and _class_of("feedback", recipe["feedback"], source).from_state(state),
        outcomes=build_outcomes(recipe),
        backend=recipe["backend"]["name"],
        **_state_of(recipe, "backend", source),
    )
    # Older files do not say, and most backends were left to "auto".
    oracle.automatic = recipe["backend"].get("auto", True)
    return oracle


def build_problem(recipe: State, source: object) -> Problem:
    """Build only the problem."""
    state = _state_of(recipe, "problem", source)
    kind: type[Problem] = _class_of("problem", recipe["problem"], source)
    return kind.from_state(state).with_sum_limits(recipe["problem"].get("limits", []))


def build_outcomes(recipe: State) -> Outcomes:
    """Build only the outcomes."""
    return _OUTCOMES[recipe["outcomes"]["name"]].from_state(recipe["outcomes"]["state"])


def difference(recipe: State, oracle: OracleSpec) -> str | None:
    """Say how the oracle differs from the one described, or return None. Its backend may differ."""
    if not isinstance(oracle, OracleSpec):
        raise InputError(f"oracle= must come from make_oracle, but is a {type(oracle).__name__}.")
    if oracle.outcomes != (outcomes := build_outcomes(recipe)):
        return f"its outcomes are {oracle.outcomes!r}, not the saved {outcomes!r}"
    given = oracle_recipe(oracle)
    if not _same_feedback(given["feedback"], recipe["feedback"]):
        return f"its feedback, {oracle.feedback!r}, is not the saved one"
    ours, theirs = recipe["problem"], given["problem"]
    if ours["name"] != theirs["name"]:
        return f"its problem is a {theirs['name']}, not the saved {ours['name']}"
    if pack(ours.get("limits")) != pack(theirs.get("limits")):
        return "its problem differs in the limits of subject_to"
    if ours["state"] is None or theirs["state"] is None:
        same = ours["labels"] == (theirs["labels"] or _digest(oracle.problem))
        return None if same else "its problem has other elements, or another order"
    names = dict.fromkeys([*ours["state"], *theirs["state"]])
    changed = [name for name in names if pack(ours["state"].get(name)) != pack(theirs["state"].get(name))]
    return f"its problem differs in {', '.join(changed)}" if changed else None


def check_oracle(recipe: State, oracle: OracleSpec, source: object) -> OracleSpec:
    """Refuse an oracle other than the one described."""
    if fault := difference(recipe, oracle):
        raise InputError(f"oracle= does not fit {source}: {fault}. Build it as it was when that file was written.")
    return oracle


def learner_recipe(learner: Learner) -> State:
    """Describe a learner, without its oracle."""
    return {**_naming(learner), "state": learner.to_state()}


def build_learner(recipe: State, oracle: OracleSpec, source: object) -> Learner:
    """Build the learner that `learner_recipe` described."""
    kind: type[Learner] = _class_of("learner", recipe, source)
    return kind.from_state(recipe["state"], oracle)


def copy_learner(learner: Learner, source: object) -> Learner:
    """Copy a learner through its stored form, which proves that it can be read back."""
    recipe = unpack(pack_learner(learner_recipe(learner), learner), source)
    return build_learner(recipe, learner.oracle, source)


def check_learner(learner: object) -> Learner:
    """Refuse what would not come back as the same class of learner."""
    if not isinstance(learner, Learner):
        raise InputError(f"Expected a learner, such as Thompson(oracle), not a {type(learner).__name__}.")
    if _shadows(type(learner), learner_class):
        raise InputError(
            f"Another class is registered as {learner.name!r}, and would be loaded in place of this one. "
            "Give this class a name of its own, and register it."
        )
    return learner


def pack_learner(document: State, learner: Learner) -> bytes:
    """Pack a document that holds this learner's recipe."""
    try:
        return pack(document)
    except UnstorableError as error:
        raise InputError(
            f"{learner.name} cannot be saved: {error}. Its options, its memos and the attributes named in `saved` "
            "must be numbers, strings, arrays, or lists, tuples and dicts of these."
        ) from None


@contextmanager
def rebuilding(source: object) -> Iterator[None]:
    """Blame the file if its content does not have the shape that constructors expect."""
    try:
        yield
    except CpmkitError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise damaged(source, f"{type(error).__name__}: {error}") from error


def _feedback_recipe(feedback: Feedback) -> State:
    kind = type(feedback)
    if not any(kind is each for _, each in supplied("feedback")):
        reason = "it holds code" if isinstance(feedback, LinearFeedback) else "its class was not registered"
        return {"name": kind.__name__, "state": None, "reason": reason}
    return {"name": kind.__name__, **_storable(feedback.to_state)}


def _same_feedback(ours: State | None, theirs: State | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    # A class may have been registered since the file was written.
    comparable = ours["state"] is not None and theirs["state"] is not None
    return ours["name"] == theirs["name"] and (not comparable or pack(ours["state"]) == pack(theirs["state"]))


def _state_of(recipe: State, part: str, source: object) -> State:
    state: State | None = recipe[part]["state"]
    if state is None:
        raise OracleNeededError(
            f"{source} could not store its {part} ({recipe[part]['name']}): {recipe[part]['reason']}. "
            "Build the same oracle with make_oracle, and pass it as oracle=."
        )
    return state


def _storable(describe: Callable[[], State]) -> State:
    try:
        state = describe()
        pack(state)
    except InputError as error:
        return {"state": None, "reason": str(error).rstrip(".")}
    return {"state": state}


def _naming(part: Problem | Learner) -> State:
    return {"name": part.name} | ({"newer": True} if is_newer(type(part)) else {})


def _class_of(kind: Kind, part: State, source: object) -> Any:
    try:
        return stored_class(kind, part["name"], newer=part.get("newer", False))
    except InputError as error:
        raise InputError(f"{source} needs a class that is not registered. {error}") from None


def _shadows(kind: Any, registered: Callable[[str], type]) -> bool:
    try:
        return registered(kind.name) is not kind
    except InputError:
        return False


def _digest(problem: Problem) -> str:
    digest = hashlib.sha256()
    block = 65_536
    for start in range(0, problem.dim, block):
        labels = problem.labels[start : start + block]
        try:
            digest.update(pack(labels))
        except UnstorableError:
            # Labels of the user's own classes can be told apart only by their number.
            digest.update(pack(len(labels)))
    return digest.hexdigest()
