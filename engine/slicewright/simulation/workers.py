"""Executors that run replays in parallel: on local processes, or on an existing Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait

from slicewright import __version__
from slicewright.model import InputError, SlicewrightError

DASK_SECONDS = 10
"""How long a Dask cluster has to answer, and to show a worker."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def local_processes(count: int | None = None) -> Iterator[Executor]:
    """Yield a pool of processes. They end with the block or with this process, even during a replay."""
    context = multiprocessing.get_context("spawn")
    watched, held = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(count or usable_cores(), context, _exit_when_closed, (watched,))
    try:
        yield pool
        pool.shutdown()
    except BrokenProcessPool as error:
        raise SlicewrightError("a worker process died; if memory ran out, try fewer --workers") from error
    finally:
        held.close()
        pool.shutdown(cancel_futures=True)
        watched.close()


def _exit_when_closed(pipe: Connection) -> None:
    def watch() -> None:
        wait([pipe])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and closes the pipe.
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def dask_cluster(address: str) -> Iterator[Executor]:
    """Yield an executor on a running Dask cluster. Leaving the block cancels only our own tasks."""
    try:
        import distributed
    except ImportError as error:
        raise InputError("--dask needs the optional extra: pip install 'slicewright[dask]'") from error
    try:
        # A Client that fails on the address takes long to close, and prints a traceback as it does.
        distributed.comm.addressing.get_address_host_port(address)
    except (ValueError, TypeError) as error:
        raise InputError(f"--dask: {address!r} is not an address such as tcp://HOST:8786: {error}") from error
    try:
        client = distributed.Client(address, timeout=DASK_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call, unused-ignore]
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"--dask: no Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=DASK_SECONDS)
        except TimeoutError as error:
            raise InputError(f"--dask: the scheduler at {address} has no worker") from error
        _check_versions(client.run(_version_probe()))
        try:
            yield client.get_executor(pure=False)  # type: ignore[no-untyped-call, unused-ignore]
        except (distributed.KilledWorker, distributed.client.FutureCancelledError) as error:
            raise SlicewrightError(f"the Dask cluster at {address} dropped a replay: {error}") from error


def _version_probe() -> object:
    # A nested function is pickled by value, so it also runs on a worker that lacks this package.
    def installed_version() -> str:
        try:
            import slicewright
        except ImportError:
            return ""
        return slicewright.__version__

    return installed_version


def _check_versions(by_worker: dict[str, str]) -> None:
    for worker, version in sorted(by_worker.items()):
        if version != __version__:
            found = f"has Slicewright {version}" if version else "lacks Slicewright"
            raise InputError(f"--dask: the worker {worker} {found}; install {__version__} on every worker")
