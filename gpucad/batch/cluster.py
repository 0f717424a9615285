"""A dask cluster as an executor that notices when the cluster has gone.

dask's own executor waits for ever on a cluster without workers, and its client on a scheduler that has fallen silent.
So the client lives on an event loop of ours, where every wait has a limit.
"""

import asyncio
import logging
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, KilledWorker
from distributed.comm.core import CommClosedError

from gpucad.batch.isolation import LostError

ASK_EVERY_S = 0.5
"""How often the scheduler is asked for its workers."""
SETTLE_S = 2 * ASK_EVERY_S
"""How long after one worker's end the scheduler's count shows whether the rest have gone with it."""
CLOSE_S = 2
"""A scheduler that answers at all takes milliseconds to say goodbye."""
WAIT_VARIABLE = "GPUCAD_CLUSTER_WAIT"
AUTHORITY, OWN_CERTIFICATE, OWN_KEY = (
    f"DASK_DISTRIBUTED__COMM__TLS__{name}" for name in ("CA_FILE", "CLIENT__CERT", "CLIENT__KEY")
)
CERTIFICATES = f"{AUTHORITY}, {OWN_CERTIFICATE} and {OWN_KEY}"
LOGGERS = ("distributed", "distributed.client", "tornado.application", "tornado.general", "asyncio")
CARRY_ON = "and run the same command to carry on"


class Cluster(Executor):
    """Once `failure` is set, calls that have not finished never will."""

    def __init__(self, address: str, connect_s: float, patience_s: float) -> None:
        self.threads = 0
        """Of all workers together, at the last count."""
        self.failure: str | None = None
        """Why the cluster cannot go on, and what to do."""
        self._address, self._connect_s, self._patience_s = address, connect_s, patience_s
        self._calls = 0
        self._tried, self._ending = threading.Event(), asyncio.Event()
        self._thread = threading.Thread(target=self._run_loop, name="gpucad-cluster", daemon=True)
        self._thread.start()
        self._tried.wait()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(self._call(function, arguments, keywords), self._loop)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        self._loop.call_soon_threadsafe(self._ending.set)
        self._thread.join(2 * CLOSE_S)

    def _fail(self, cause: str) -> None:
        self.failure = self.failure or f"{self._address}: {cause}"

    def _lose_scheduler(self) -> None:
        self._fail(f"the connection to the dask scheduler was lost. Start the cluster again, {CARRY_ON}.")

    def _run_loop(self) -> None:
        with _dask_silenced():
            asyncio.run(self._serve())

    async def _serve(self) -> None:
        self._loop, client = asyncio.get_running_loop(), None
        try:
            client = Client(self._address, timeout=self._connect_s, set_as_default=False, asynchronous=True)
            # dask limits the connection but not the greeting, which a server of another kind never returns.
            async with asyncio.timeout(self._connect_s + ASK_EVERY_S):
                self._client = await client
                await self._count_threads()
            self._watching = asyncio.create_task(self._watch())
        except Exception as error:
            self._fail(_why_not_connected(error, self._address, configured=client is not None))
        finally:
            self._tried.set()
        await self._ending.wait()
        if client is not None:
            with suppress(Exception):
                await client.close(timeout=CLOSE_S)

    async def _count_threads(self) -> None:
        self.threads = sum((await self._client.nthreads()).values())

    async def _watch(self) -> None:
        last_served = time.monotonic()
        while not self.failure:
            await asyncio.sleep(ASK_EVERY_S)
            try:
                await asyncio.wait_for(self._count_threads(), self._patience_s)
            except TimeoutError:
                self._fail(
                    f"the dask scheduler has not answered for {self._patience_s:g} s. "
                    f"Check its machine and the network, {CARRY_ON}."
                )
            except Exception:
                self._lose_scheduler()
            if self.threads or not self._calls:
                last_served = time.monotonic()
            elif time.monotonic() - last_served > self._patience_s:
                self._fail(
                    f"the cluster has had no workers for {self._patience_s:g} s. Start some with `dask worker "
                    f"{self._address}`, or set {WAIT_VARIABLE} to the seconds that they need, {CARRY_ON}."
                )

    async def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self._calls += 1
        try:
            return await self._client.submit(function, *arguments, pure=False, **keywords)
        except LostError:
            raise
        except KilledWorker:
            # Workers that all end together hand a call from one to the next, and dask then blames the call.
            await asyncio.sleep(SETTLE_S)
            while not self.threads:
                await asyncio.sleep(ASK_EVERY_S)
            if not self.failure:
                raise
        except Exception as error:
            if isinstance(error, CancelledError | CommClosedError) or self._client.status != "running":
                self._lose_scheduler()
            else:  # A scan's own faults come as `LostError`, so this one would meet every scan.
                self._fail(
                    f"the cluster cannot run gpucad ({_in_brief(error)}). "
                    f"Give the scheduler and the workers the same Python, dask and gpucad as here, {CARRY_ON}."
                )
        finally:
            self._calls -= 1
        await asyncio.Future()  # The call has no outcome: it is not at fault, and the next run does it.


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _in_brief(error: BaseException) -> str:
    *_, first = _causes(error)
    return f"{type(first).__name__}: {' '.join(str(first).split())[:200]}"


def _why_not_connected(error: Exception, address: str, configured: bool) -> str:
    """`configured`: whether dask could make a client from its settings."""
    *_, root = _causes(error)
    if not configured and isinstance(error, OSError):
        return (
            f"dask's TLS certificates cannot be loaded ({getattr(error, 'reason', None) or error.strerror}). "
            f"Check that {CERTIFICATES} name PEM files that you may read, and that the key is the certificate's own."
        )
    if isinstance(error, TypeError) and "ssl_context" in str(error):
        return f"a TLS connection needs certificates, and dask's configuration has none. Set {CERTIFICATES}."
    if isinstance(root, ssl.SSLCertVerificationError):
        return (
            f"the scheduler's certificate is not trusted ({root.verify_message}). "
            f"It must be in date, and {AUTHORITY} must name the certificate that signed it."
        )
    if isinstance(root, ssl.SSLError) and root.reason == "WRONG_VERSION_NUMBER":
        return "what answers there does not speak TLS. Check the port, and start the scheduler with `--protocol tls`."
    if isinstance(error, CommClosedError) and address.startswith("tls://"):
        return (
            "the scheduler broke off the connection, as it does when it does not accept a certificate. "
            f"{OWN_CERTIFICATE} must name one that is in date and signed by the scheduler's authority."
        )
    if isinstance(error, CommClosedError):
        return "the connection was broken off. Check the port, and if the scheduler uses TLS, give its tls:// address."
    if isinstance(error, OSError):
        return "no dask scheduler answers there. Start one with `dask scheduler`."
    return f"dask cannot connect to it ({_in_brief(error)}). Check the address and dask's configuration."


@contextmanager
def _dask_silenced() -> Iterator[None]:
    """dask and tornado log a traceback for each step of a failure that `Cluster.failure` tells in a sentence."""
    levels = {logger: logger.level for logger in map(logging.getLogger, LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
