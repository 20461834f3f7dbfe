"""Where a long job's tasks run."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from wsidask.errors import InputError
from wsidask.ingest.tasks import Tasks, local_runner

if TYPE_CHECKING:
    from distributed import Client


@contextmanager
def task_queue(client: Client | None, scheduler: str | None, workers: int | None) -> Iterator[Tasks]:
    """Tasks for the client that was given, or the scheduler that was named, or else this machine's cores."""
    if sum(choice is not None for choice in (client, scheduler, workers)) > 1:
        raise InputError("give only one of --workers, --scheduler and a client")
    if workers is not None and not 1 <= workers <= 1024:
        raise InputError(f"--workers must be from 1 to 1024, not {workers}")
    with ExitStack() as stack:
        if client is None and scheduler is None:
            runner = stack.enter_context(local_runner(workers or os.process_cpu_count() or 1))
        else:
            from wsidask.cluster.connect import connect
            from wsidask.cluster.runner import DaskRunner

            runner = DaskRunner(client or stack.enter_context(connect(str(scheduler))))
        yield stack.enter_context(Tasks(runner))
