"""Worker processes, started when first needed and kept for later builds.

Actions run apart from the build because LLVM holds a global lock, and aborts on some errors.
Workers are not started by `multiprocessing`, which would run the user's `__main__` again.
"""

from __future__ import annotations

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

from ngbuild import errors
from ngbuild.engine.action import Action
from ngbuild.engine.claims import MismatchError
from ngbuild.engine.cpus import usable_cpus
from ngbuild.engine.store import Result, Store
from ngbuild.errors import BuildError, NgbuildError, without_secrets

_BOOT = (
    "import gc, sys; gc.disable()\n"  # until its libraries are loaded
    "requests, replies, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]\n"
    "from ngbuild.engine.worker import serve; serve(int(requests), int(replies))"
)
# Fresh pages cost more than most of what is done with them, so malloc keeps what numpy frees.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
_LIFETIME = 2000  # actions; LLVM leaks a little with each
_MOST_JOBS = 16  # by default; more workers would spend longer starting than compiling

_everyone: weakref.WeakSet[_Worker] = weakref.WeakSet()
_idle: list[_Worker] = []  # the last has the most imported


class CodeChangedError(BuildError):
    """The code on disk is no longer that which an action's key describes."""


class MachineError(BuildError):
    """A worker died, or ran out of disk or memory. Another machine might do better."""


class Visit(NamedTuple):
    """Where an action ran, if on another machine, and how long it took there."""

    worker: str
    seconds: float


def default_jobs() -> int:
    return min(usable_cpus(), _MOST_JOBS)


def error_named(name: str, message: str) -> NgbuildError:
    """Make again an error that another process raised."""
    known = vars(errors) | {kind.__name__: kind for kind in (MachineError, MismatchError)}
    kind = known.get(name)
    is_ours = isinstance(kind, type) and issubclass(kind, NgbuildError)
    error: NgbuildError = kind(message) if kind and is_ours else BuildError(message)
    return error


class _Worker:
    def __init__(self, private: bool) -> None:
        import tempfile

        self.served = 0
        self.ends_with_build = False
        self._environment = dict(os.environ)
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        (their_in, our_out), (our_in, their_out) = os.pipe(), os.pipe()
        self._requests = open(our_out, "wb", buffering=0)  # noqa: SIM115
        self._replies = open(our_in, "rb", buffering=0)  # noqa: SIM115
        # Only a user's own function has any use for a pool of BLAS threads.
        defaults = {"PYTHONHASHSEED": "0"}
        defaults |= {} if private else {"OPENBLAS_NUM_THREADS": "1", **_MALLOC}
        self._path = _import_path()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOT, str(their_in), str(their_out), *self._path],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(their_in, their_out),
                env=defaults | self._environment,
                # Ctrl-C is for the build, which then stops its workers. A session of their own
                # would also free them from `nice`, as Linux shares the CPUs out by session first.
                process_group=0,
            )
        finally:
            os.close(their_in)
            os.close(their_out)
        _everyone.add(self)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def is_fit(self) -> bool:
        """Whether it would import what this process would."""
        return self.is_alive() and self._path == _import_path()

    def tell(self, request: dict[str, Any]) -> None:
        unsent = json.dumps(request).encode() + b"\n"
        with suppress(BrokenPipeError):
            while unsent:
                unsent = unsent[self._requests.write(unsent) :]

    def ask(self, request: dict[str, Any]) -> tuple[dict[str, Any], str]:
        """Return the reply, and what the worker printed meanwhile."""
        if (environment := dict(os.environ)) != self._environment:
            self._environment = environment
            request = {**request, "environment": environment}
        self.served += 1
        self.tell(request)
        reply = bytearray()
        while not reply.endswith(b"\n") and (chunk := self._replies.read(1 << 16)):
            reply += chunk
        self._log.seek(0)
        if printed := self._log.read().decode(errors="replace").rstrip():
            self._log.truncate(0)
        if not reply.endswith(b"\n"):
            status = self._process.wait()
            self._kill_group()  # whatever it had started
            raise MachineError(f"the worker {_fate(status)}\n{printed}".rstrip())
        return json.loads(reply), printed

    def kill(self) -> None:
        if self.is_alive():
            self._kill_group()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        self._process.wait()
        self.disown()

    def disown(self) -> None:
        for file in (self._requests, self._replies, self._log):
            file.close()
        self._process.poll()  # in a forked child, this learns that the process is not its own
        _everyone.discard(self)


def _import_path() -> list[str]:
    return list(map(os.path.abspath, sys.path))


def _fate(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
    return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"


class Pool:
    """Runs the actions of one build. `on_print` is given whatever they print."""

    def __init__(
        self, store: Store, on_print: Callable[[str], None], jobs: int | None = None
    ) -> None:
        self.jobs = jobs or default_jobs()
        self._turns = threading.Semaphore(self.jobs)
        self._store = store
        self._on_print = on_print
        self._busy: set[_Worker] = set()
        self._idle: list[_Worker] = []  # those that end with the build
        self._lock = threading.Lock()
        self.cancelled = False
        self.visits: dict[str, Visit] = {}  # by the keys of actions

    def turn(self, action: Action | None) -> AbstractContextManager[object]:
        """Wait for room to run an action, or else other work."""
        return self._turns

    def run(self, action: Action, private: bool = False) -> Result:
        """Run an action. A `private` one gets a process to itself, as it may leave state behind."""
        result, printed = self._run(action, self._store, private, None)
        if printed:
            self._on_print(without_secrets(printed))
        if isinstance(result, NgbuildError):
            raise result
        return result

    def run_for_client(
        self, action: Action, store: Store, claims: Mapping[str, Any]
    ) -> tuple[Result | NgbuildError, str]:
        """Run another machine's action if its claims hold here. Also return what it printed."""
        return self._run(action, store, False, claims)

    def _run(
        self, action: Action, store: Store, private: bool, claims: Mapping[str, Any] | None
    ) -> tuple[Result | NgbuildError, str]:
        request = {
            "function": action.function,
            "code": action.code.parts,
            "inputs": action.inputs,
            "options": action.options,
            "places": action.places,
            "store": list(map(str, store.layers)),
            "claims": claims,
        }
        while True:
            worker = self._hire(private)
            # By the next build, a project's modules or a cluster's libraries may have changed.
            worker.ends_with_build |= "project" in action.places or claims is not None
            reusable = False
            try:
                reply, printed = worker.ask(request)
                reusable = not private and "outdated" not in reply and worker.served < _LIFETIME
            except MachineError as death:
                return death, ""
            finally:
                with self._lock:
                    self._busy.discard(worker)
                    if reusable and not self.cancelled:
                        (self._idle if worker.ends_with_build else _idle).append(worker)
                    else:
                        worker.stop()
            if "outdated" not in reply:
                break
            if worker.served == 1:
                raise CodeChangedError("the code of this task keeps changing while it runs")
        if "error" in reply:
            return error_named(reply["error"], reply["message"]), printed
        return Result(reply["outputs"], reply["facts"]), printed

    def cancel(self) -> None:
        """End the actions that are running, and refuse any more."""
        with self._lock:
            self.cancelled = True
            for worker in self._busy:
                worker.kill()
            _stop(self._idle)

    def _hire(self, private: bool) -> _Worker:
        with self._lock:
            if self.cancelled:
                raise BuildError("the build was interrupted")
            idle = None if private else _take(self._idle) or _take(_idle)
            worker = idle or _Worker(private)
            self._busy.add(worker)
            return worker


def warm(module: str) -> None:
    """Have an idle worker, or a first one, import a module that a build is likely to need soon."""
    if worker := _take(_idle) if _everyone else _Worker(private=False):
        worker.tell({"preload": module})
        _idle.append(worker)


def _take(idle: list[_Worker]) -> _Worker | None:
    with suppress(IndexError):
        while not (worker := idle.pop()).is_fit():
            worker.stop()
        return worker
    return None


def _stop(idle: list[_Worker]) -> None:
    for leaving in list(idle):  # they take a while to end, which they can do together
        leaving.kill()
    while worker := _take(idle):
        worker.stop()


def _disown_all() -> None:
    """A forked child must neither talk to its parent's workers nor keep them alive."""
    _idle.clear()
    for worker in list(_everyone):
        worker.disown()


atexit.register(_stop, _idle)
os.register_at_fork(after_in_child=_disown_all)
