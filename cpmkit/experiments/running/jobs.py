"""One learner with one seed: the unit of work, which is the same in any process."""

import copy
import pickle
import traceback
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field

from cpmkit.core import errors
from cpmkit.core.errors import CpmkitError, IncompatibleError, InputError
from cpmkit.core.learner import Learner
from cpmkit.experiments.environments.base import Environment, check_environment
from cpmkit.experiments.environments.sequences import Adversary
from cpmkit.experiments.regret.optimum import Best
from cpmkit.experiments.results import ComparedRun, Failure
from cpmkit.experiments.running.fingerprint import fingerprint, versions
from cpmkit.experiments.simulation import simulate

MAX_KEPT_ESTIMATE = 2_500

Maker = Callable[[int], Learner]

_played: "weakref.WeakValueDictionary[int, Learner]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Setup:
    """What a learner's runs share."""

    environment: Environment | Callable[[int], Environment]
    horizon: int
    best: Best
    keep: bool
    hide_context: bool


@dataclass(frozen=True)
class Trial:
    """A learner in a world, to be run with each seed."""

    name: str
    maker: Maker
    world: Setup

    def identity(self) -> tuple[object, ...]:
        """Return what is equal for two trials that are made of the very same objects."""
        return self.name, id(self.maker), id(self.world.environment), id(self.world.best), self.world.horizon


@dataclass(frozen=True)
class Job:
    """A run of the trial at this place. `stored` has the fingerprints of the seed's runs in the store, if any."""

    trial: int
    name: str
    seed: int
    stored: frozenset[str] | None


@dataclass(frozen=True)
class JobResult:
    """A job's result. One with a key and no outcome says that the store already has this run.

    `sign` is the learner's, and 0 for a failure.
    """

    job: Job
    outcome: ComparedRun | Failure | None
    key: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    sign: float = 0
    error_class: type[CpmkitError] = CpmkitError


def work(job: Job, maker: Maker, world: Setup, progress: Callable[[int], object] | None = None) -> JobResult:
    """Do the job, and turn any error into a failure."""
    import scipy.linalg  # noqa: F401  Loads SciPy's own BLAS, so that the limit below reaches it.
    from threadpoolctl import threadpool_limits

    try:
        # Sums round differently with each number of threads, and one changed decision changes a whole run.
        with threadpool_limits(1):
            return _run(job, maker, world, progress)
    except Exception as error:
        return _failed(job, error)


def work_remotely(job: Job, maker: bytes, world: bytes) -> JobResult:
    """Do the job in a worker. Unpickling here makes a plugin that the worker lacks a failure like any other."""
    try:
        arguments = pickle.loads(maker), pickle.loads(world)
    except Exception as error:
        return _failed(job, error, " Install the same packages and modules on every worker.")
    return work(job, *arguments)


def _run(job: Job, maker: Maker, world: Setup, progress: Callable[[int], object] | None) -> JobResult:
    learner = maker(job.seed)
    if not isinstance(learner, Learner):
        raise InputError(f"The function for {job.name!r} must return a learner, not {learner!r}.")
    if _played.get(id(learner)) is learner:
        raise InputError(
            f"The function for {job.name!r} returned a learner that has played. Build a new one each time."
        )
    source = world.environment
    environment = _unshared(check_environment(source if isinstance(source, Environment) else source(job.seed)))
    setup = learner, environment, world.horizon, job.seed, world.best, world.keep, world.hide_context
    key = "" if job.stored is None else fingerprint(*setup)
    if job.stored and key in job.stored:
        return JobResult(job, None, key, versions(), learner.sign)
    _played[id(learner)] = learner
    run = simulate(
        learner,
        environment,
        world.horizon,
        seed=job.seed,
        best=world.best,
        keep=world.keep,
        hide_context=world.hide_context,
        progress=progress,
    )
    try:
        estimate = learner.estimate() if learner.oracle.outcome_dim <= MAX_KEPT_ESTIMATE else None
    except IncompatibleError:
        estimate = None
    recommended = learner.oracle.index(learner.recommend())
    finished = ComparedRun(**vars(run), seed=job.seed, recommended=recommended, estimate=estimate)
    return JobResult(job, finished, key, versions(), learner.sign)


def _unshared(environment: Environment) -> Environment:
    """Copy any adversary, so that one which keeps notes starts each run afresh, as it would in a worker."""
    if isinstance(environment, Adversary):
        return copy.deepcopy(environment)
    twin = copy.copy(environment)
    vars(twin).update({name: _unshared(each) for name, each in vars(twin).items() if isinstance(each, Environment)})
    return twin


def _failed(job: Job, error: Exception, cure: str = "") -> JobResult:
    failure = Failure(job.name, job.seed, f"{type(error).__name__}: {error}{cure}", traceback.format_exc())
    # Only these are sure to reach another process, and to be built from a message alone.
    kind = next((each for each in type(error).__mro__ if each in vars(errors).values()), CpmkitError)
    return JobResult(job, failure, error_class=kind)
