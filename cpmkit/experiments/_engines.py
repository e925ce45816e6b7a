"""Where jobs run: in this process, in joblib's workers, or on a Dask cluster. Each yields reports as they end."""

from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack
from typing import Any, TypeAlias

from cpmkit.core.errors import InputError
from cpmkit.experiments._jobs import Job, Maker, Report, World, work, work_remotely
from cpmkit.experiments.results import Failure

Reports: TypeAlias = Generator[Report, None, None]

_CONNECT_SECONDS = 10


def in_process(
    jobs: list[Job], makers: Mapping[str, Maker], world: World, progress: Callable[[int], object]
) -> Reports:
    """Run the jobs one after another."""
    for job in jobs:
        yield work(job, makers[job.name], world, progress)


def on_joblib(jobs: list[Job], makers: Mapping[str, Maker], world: World, workers: int) -> Reports:
    """Run the jobs in worker processes."""
    from concurrent.futures.process import BrokenProcessPool

    from joblib import Parallel, delayed

    packed, shared = _pack(makers, world)
    waiting = dict.fromkeys(jobs)

    def attempt(batch: list[Job]) -> Reports:
        # loky starts fresh processes. HiGHS hangs in a forked one.
        pool = Parallel(workers, backend="loky", batch_size=1, return_as="generator_unordered")
        try:
            for report in pool(delayed(work_remotely)(job, packed[job.name], shared) for job in batch):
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


def on_dask(jobs: list[Job], makers: Mapping[str, Maker], world: World, cluster: Any) -> Reports:
    """Run the jobs on a cluster, whose scheduler moves a dead worker's jobs to the others."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError:
        raise InputError('A Dask cluster needs Dask. Install it with: pip install "cpmkit[dask]"') from None

    if not isinstance(cluster, Client | str):
        raise InputError(f"dask must be a distributed.Client or a scheduler's address, not {cluster!r}.")
    packed, shared = _pack(makers, world)
    with ExitStack() as stack:
        client: Any = cluster
        if isinstance(cluster, str):
            try:
                client = Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"No Dask scheduler answers at {cluster!r} ({error}). Check the address.") from error
            stack.callback(client.close)
        # Sent once. Unlike scattered data, a task's result can be made again when its worker dies.
        sent = {name: client.submit(bytes, each, pure=False) for name, each in packed.items()}
        sent_world = client.submit(bytes, shared, pure=False)

        def submit(job: Job) -> Any:
            return client.submit(work_remotely, job, sent[job.name], sent_world, pure=False)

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


def _pack(makers: Mapping[str, Maker], world: World) -> tuple[dict[str, bytes], bytes]:
    import cloudpickle

    def dumps(value: object, what: str) -> bytes:
        try:
            return bytes(cloudpickle.dumps(value))
        except Exception as error:
            raise InputError(
                f"{what} cannot be sent to a worker ({error}). Keep open files, locks and the like out of it, "
                "or run in one process."
            ) from error

    packed = {name: dumps(maker, f"The function for {name!r}") for name, maker in makers.items()}
    return packed, dumps(world, "The environment")


def _died(job: Job) -> Report:
    error = "Its worker process died, and again on another try. It may have run out of memory, or a solver crashed."
    return Report(job, Failure(job.name, job.seed, error))
