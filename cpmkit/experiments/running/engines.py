"""Where jobs run in parallel: in joblib's workers, or on a Dask cluster. Each yields reports as they end."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

from cpmkit.core.errors import InputError
from cpmkit.experiments.results import Failure
from cpmkit.experiments.running.jobs import Job, JobResult, Trial, work_remotely

Results: TypeAlias = Generator[JobResult, None, None]

_CONNECT_SECONDS = 10


def on_joblib(jobs: list[Job], trials: Sequence[Trial], workers: int) -> Results:
    """Run the jobs in worker processes."""
    from concurrent.futures.process import BrokenProcessPool

    from joblib import Parallel, delayed

    packed = _pack(trials)
    waiting = dict.fromkeys(jobs)

    def attempt(batch: list[Job]) -> Results:
        # loky starts fresh processes. HiGHS hangs in a forked one.
        pool = Parallel(workers, backend="loky", batch_size=1, return_as="generator_unordered")
        try:
            for report in pool(delayed(work_remotely)(job, *packed[job.trial]) for job in batch):
                del waiting[report.job]
                yield report
        except BrokenProcessPool:
            return

    while waiting:
        yield from attempt(list(waiting))
        # A dying worker takes the whole pool along, so each job that may have been running gets one try alone.
        for job in list(waiting)[:workers]:
            yield from attempt([job])
            if job in waiting:
                del waiting[job]
                yield _died(job)


def on_dask(jobs: list[Job], trials: Sequence[Trial], cluster: Any) -> Results:
    """Run the jobs on a cluster, whose scheduler moves a dead worker's jobs to the others."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise InputError('A Dask cluster needs Dask. Install it with: pip install "cpmkit[dask]"') from None

    if not isinstance(cluster, Client | str):
        raise InputError(f"dask must be a distributed.Client or a scheduler's address, not {cluster!r}.")
    packed = _pack(trials)
    with ExitStack() as stack:
        client: Any = cluster
        if isinstance(cluster, str):
            try:
                client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler answers at {cluster!r} ({error}). Check the address.") from error
            stack.callback(client.close)
        # Sent once. Unlike scattered data, a task's result can be made again when its worker dies.
        sent = {each: client.submit(bytes, each, pure=False) for each in {part for pair in packed for part in pair}}

        def submit(job: Job) -> Any:
            return client.submit(work_remotely, job, *map(sent.get, packed[job.trial]), pure=False)

        futures = {submit(job): job for job in jobs}
        stack.callback(client.cancel, list(futures))
        suspects = []
        for future in as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except KilledWorker:
                suspects.append(futures[future])
        # The scheduler blames every job on a dying worker, so each gets one try alone.
        for job in suspects:
            try:
                yield submit(job).result()
            except KilledWorker:
                yield _died(job)


def _pack(trials: Sequence[Trial]) -> list[tuple[bytes, bytes]]:
    """Return each trial's function and world. Trials that share either one share its bytes."""
    import cloudpickle

    made: dict[int, bytes] = {}

    def dumps(value: object, what: str) -> bytes:
        try:
            return made.get(id(value)) or made.setdefault(id(value), cloudpickle.dumps(value))
        except Exception as error:
            raise InputError(
                f"{what} cannot be sent to a worker ({error}). Keep open files, locks and the like out of it, "
                "or run in one process."
            ) from error

    return [
        (dumps(each.maker, f"The function for {each.name!r}"), dumps(each.world, "The environment")) for each in trials
    ]


def _died(job: Job) -> JobResult:
    error = "Its worker process died, and again on another try. It may have run out of memory, or a solver crashed."
    return JobResult(job, Failure(job.name, job.seed, error))
