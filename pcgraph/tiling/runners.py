"""Runs independent tasks in this process, in local processes, or on a Dask cluster."""

import multiprocessing
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from functools import partial
from itertools import starmap
from typing import Any

from pcgraph.errors import InputError
from pcgraph.io.progress import progress

Task = Callable[..., Any]
Outcome = tuple[int, Any]  # A job's number, and its result or the error that ended it.


def _attempt(task: Task, job: Sequence[Any]) -> Any:
    try:
        return task(*job)
    except InputError as error:
        return InputError(str(error))  # Without its cause, which may not travel between processes.
    except Exception as error:
        return InputError(f"{job[0]}: {type(error).__name__}: {error}")


def _part_of(name: object, task: Task, *job: Any) -> Any:
    return task(*job)


def _outcome(future: Any, name: object) -> Any:
    try:
        return future.result()
    except BrokenProcessPool:
        return InputError(f"{name}: the process working on it died")
    except Exception as error:  # Its workers kept dying, or the scheduler did.
        return InputError(f"{name}: {type(error).__name__} on the cluster: {error}")


def _raising(outcome: Any) -> Any:
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _start_worker(threads: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    import torch

    os.environ["RAYON_NUM_THREADS"] = str(threads)  # Those of the LAZ library.
    torch.set_num_threads(threads)


class Runner(ExitStack):
    """A context in which to `run` tasks. A job's first item names it, in messages.

    `threads` is shared among `workers` local processes. With a `scheduler`, its cluster runs them.
    """

    def __init__(self, workers: int = 1, threads: int = 1, scheduler: str | None = None) -> None:
        super().__init__()
        self.workers, self.threads, self.scheduler = workers, threads, scheduler
        self._executor: Any = None

    def run(self, task: Task, jobs: Sequence[Sequence[Any]], description: str) -> Iterator[Outcome]:
        """Each job's outcome, as it ends. One that fails, or whose process dies, stops no other."""
        if self.scheduler is not None:
            outcomes = self._on_cluster(task, jobs)
        elif self.workers > 1 and len(jobs) > 1:
            outcomes = self._in_processes(task, jobs)
        else:
            outcomes = ((number, _attempt(task, job)) for number, job in enumerate(jobs))
        yield from progress(outcomes, description, len(jobs))

    def results(self, task: Task, jobs: Sequence[Sequence[Any]], description: str) -> list[Any]:
        """All results in order, or the first failure raised."""
        found = {n: _raising(outcome) for n, outcome in self.run(task, jobs, description)}
        return [found[number] for number in range(len(jobs))]

    def in_order(
        self, name: object, task: Task, parts: Iterable[Sequence[Any]], room: int = 1
    ) -> Iterator[Any]:
        """The results for the parts of one job, which is called `name`; a failure ends it.

        Parts are taken only as workers come free, so that they need not all fit in memory.
        Without workers, this process takes as many at once as it has `room` and threads for.
        """
        submit: Callable[..., Any] = self._submit
        slots = self.slots
        with ExitStack() as stack:
            if self.scheduler is None and self.workers == 1:
                if (threads := min(room, self.threads)) == 1:
                    yield from starmap(task, parts)
                    return
                pool = ThreadPoolExecutor(threads)
                stack.callback(pool.shutdown, cancel_futures=True)
                submit, slots = lambda *job: pool.submit(_attempt, *job), lambda: threads
            futures = deque[Any]()
            for part in parts:
                futures.append(submit(_part_of, (name, task, *part)))
                while len(futures) > slots():
                    yield _raising(_outcome(futures.popleft(), name))
            while futures:
                yield _raising(_outcome(futures.popleft(), name))

    def slots(self) -> int:
        """Asked each time, as a cluster may grow or shrink."""
        return self.workers if self.scheduler is None else len(self._client().nthreads())

    def _submit(self, task: Task, job: Sequence[Any]) -> Any:
        if self.scheduler is None:
            try:
                return self._pool().submit(_attempt, task, job)
            except BrokenProcessPool:  # The jobs that it had have failed, and say so themselves.
                self._executor = None
                return self._pool().submit(_attempt, task, job)
        with warnings.catch_warnings():
            # A job that the scheduler holds can be given again to another worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            # In a partial, or Dask would take the job's tuples and strings for tasks and keys.
            return self._client().submit(partial(_attempt, task, job), pure=False)

    def _pool(self) -> ProcessPoolExecutor:
        if self._executor is None:
            each = (max(1, self.threads // self.workers),)
            spawn = multiprocessing.get_context("spawn")  # OpenMP does not survive a fork.
            self._executor = ProcessPoolExecutor(self.workers, spawn, _start_worker, each)
            self.callback(self._executor.shutdown, cancel_futures=True)
        return self._executor

    def _in_processes(self, task: Task, jobs: Sequence[Sequence[Any]]) -> Iterator[Outcome]:
        waiting = list(range(len(jobs)))
        alone = 0
        while waiting:
            # One death breaks the whole pool. The jobs that may have caused it then go one by one.
            batch = waiting[:1] if alone else list(waiting)
            futures = {self._submit(task, jobs[number]): number for number in batch}
            for future in as_completed(futures):
                number = futures[future]
                if alone or not isinstance(future.exception(), BrokenProcessPool):
                    waiting.remove(number)
                    yield number, _outcome(future, jobs[number][0])
            alone = alone - 1 if alone else 2 * self.workers

    def _client(self) -> Any:
        try:
            import distributed
        except ImportError as error:
            raise InputError('--scheduler needs Dask: pip install "dask[distributed]"') from error
        if self._executor is None:
            try:
                client = distributed.Client(self.scheduler, timeout=10, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(f"no Dask scheduler answers at {self.scheduler}") from error
            self._executor = self.enter_context(client)
        return self._executor

    def _on_cluster(self, task: Task, jobs: Sequence[Sequence[Any]]) -> Iterator[Outcome]:
        loop = self._client().loop
        import distributed

        futures = {self._submit(task, job): number for number, job in enumerate(jobs)}
        for future in distributed.as_completed(futures, loop=loop):
            yield futures[future], _outcome(future, jobs[futures[future]][0])
