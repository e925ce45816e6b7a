"""Let Ctrl-C stop a solver that runs in compiled code."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")

_POLL_SECONDS = 0.05


def interruptibly(solve: Callable[[], Result], stop: Callable[[], object]) -> Result:
    """Return `solve()`. If a signal handler raises meanwhile, call `stop` until it ends, and pass the exception on.

    Python handles signals only between steps of the main thread, so the solver gets a thread of its own.
    """
    result: Future[Result] = Future()
    running = threading.Lock()

    def work() -> None:
        try:
            if result.set_running_or_notify_cancel():
                result.set_result(solve())
        except BaseException as error:
            result.set_exception(error)
        finally:
            running.release()

    running.acquire()
    try:
        threading.Thread(target=work, name="cpmkit-solver", daemon=True).start()
        while not running.acquire(timeout=_POLL_SECONDS):
            pass
    finally:
        while not (result.done() or result.cancel()):
            stop()
            running.acquire(timeout=_POLL_SECONDS)
    return result.result()
