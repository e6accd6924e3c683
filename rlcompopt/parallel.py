"""Use every core. The work itself runs in compiler processes, so threads are enough to feed them."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from tqdm import tqdm

from rlcompopt.errors import require_positive


def core_count(jobs: int | None = None) -> int:
    return len(os.sched_getaffinity(0)) if jobs is None else require_positive("the number of jobs", jobs)


def each_finished[T, R](
    function: Callable[[T], R], items: Sequence[T], jobs: int | None = None, progress: str | None = None
) -> Iterator[tuple[int, R]]:
    """Yield (index, result) as each item finishes, under a progress bar if `progress` names one."""
    pool = ThreadPoolExecutor(core_count(jobs))
    try:
        indices = {pool.submit(function, item): index for index, item in enumerate(items)}
        done = as_completed(indices)
        for future in tqdm(done, progress, len(items), mininterval=1) if progress and items else done:
            yield indices.pop(future), future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def parallel_map[T, R](
    function: Callable[[T], R], items: Sequence[T], jobs: int | None = None, progress: str | None = None
) -> list[R]:
    results = dict(each_finished(function, items, jobs, progress))
    return [results[index] for index in range(len(items))]
