"""One run of the build: for each step that doit offers, find its result or make it."""

from __future__ import annotations

import os
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Literal

from ngbuild.errors import BuildError, NgbuildError, PipelineError
from ngbuild.tasks import code, upkeep
from ngbuild.tasks.files import describe_os_error
from ngbuild.tasks.history import History
from ngbuild.tasks.pool import CodeChangedError, Pool
from ngbuild.tasks.step import Site, Stage, Step
from ngbuild.tasks.store import open_store
from ngbuild.tasks.timeline import save_timelines

# The last two are predictions: a task may run if it waits for one that would.
Status = Literal["ran", "cached", "failed", "would run", "may run"]

_FOUND = "found in the store"
_MOST_JOBS = 16  # by default; more workers would spend longer starting than compiling


class Mode(Enum):
    BUILD = auto()
    TRIAL = auto()  # run what is needed, but leave the store as it is
    EXPLAIN = auto()  # as TRIAL, but only read the sources; say what else would run


@dataclass(frozen=True)
class Outcome:
    name: str
    stage: Stage
    status: Status
    seconds: float
    reason: str
    error: NgbuildError | None = None
    ended: float = field(default_factory=time.monotonic)


class Listener:
    """Hears how a build goes, from any of its threads. This one says nothing."""

    def expect(self, count: int) -> None:
        """So many more tasks have become known."""

    def start(self, name: str) -> None:
        """A task has begun to run."""

    def finish(self, outcome: Outcome) -> None:
        """A task has ended, or was found in the store."""

    def say(self, text: str) -> None:
        """There is something that the user should know."""


def default_jobs() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_JOBS)


class Build:
    def __init__(
        self, site: Site, project: Path | None, listener: Listener, jobs: int, mode: Mode
    ) -> None:
        self.site = site
        self.listener = listener
        self.jobs = jobs
        self.history = History(site.store, project)
        self.outcomes: dict[Step, Outcome] = {}
        self._mode = mode
        self._slots = threading.Semaphore(jobs)
        self._seconds = defaultdict[Step, float](float)
        self._key_locks: dict[str, threading.Lock] = {}

    @property
    def errors(self) -> list[NgbuildError]:
        return [outcome.error for outcome in self.outcomes.values() if outcome.error]

    def is_cached(self, step: Step) -> bool:
        """Finish a step if that takes no work."""
        with suppress(NgbuildError, OSError), self._timed(step):  # `run` reports any error
            if all(need.done for need in step.needs) and (action := step.identify(self.site)):
                step.action, step.done = action, step.lookup(self.site, action)
        if step.done:
            self._report(step, "cached", _FOUND)
        return step.done is not None

    def run(self, step: Step) -> bool:
        """Finish a step, and return whether it succeeded. Any thread may call this."""
        try:
            try:
                status, reason = self._run(step)
            except CodeChangedError:
                code.forget()
                step.action = None
                status, reason = self._run(step)
        except Exception as exception:
            if not self.site.pool.cancelled:
                error = _as_reported(exception, step)
                self._report(step, "failed", str(error), error)
            return False
        self._report(step, status, reason)
        return True

    def _run(self, step: Step) -> tuple[Status, str]:
        explaining = self._mode is Mode.EXPLAIN
        if waiting := [need.name for need in step.needs if not need.done]:
            if not explaining:
                raise BuildError(
                    f"it needs {waiting[0]}, which has not run: doit's -s and -P do not apply"
                )
            return "may run", f"if {waiting[0]} gives a new result"
        if (action := step.action or step.identify(self.site)) is None:
            with self._slots, self._timed(step):
                step.prepare(self.site)
            action = step.identify(self.site)
            assert action is not None
        step.action = action
        # Models and targets have work in common. One step does it, and the others find it done.
        with self._key_locks.setdefault(action.key, threading.Lock()):
            step.done = step.lookup(self.site, action)
            if step.done:
                return "cached", _FOUND
            reason = self.history.reason(step, action)
            if not explaining or step.stage == "import":
                with self._slots, self._timed(step):
                    self.listener.start(step.name)
                    step.done = step.execute(self.site, action)
            return "would run" if explaining else "ran", reason

    @contextmanager
    def _timed(self, step: Step) -> Iterator[None]:
        """A task's time is that of its own work, and not of waiting for its turn."""
        started = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[step] += time.perf_counter() - started

    def _report(
        self, step: Step, status: Status, reason: str, error: NgbuildError | None = None
    ) -> None:
        seconds = self._seconds[step]
        self.outcomes[step] = Outcome(step.name, step.stage, status, seconds, reason, error)
        self.listener.finish(self.outcomes[step])


def _as_reported(exception: Exception, step: Step) -> NgbuildError:
    if isinstance(exception, PipelineError) and step.where:
        return PipelineError(f"{step.where}: {exception}")
    if isinstance(exception, NgbuildError):
        return exception
    if isinstance(exception, OSError):
        return BuildError(describe_os_error(exception))
    return BuildError(f"internal error\n{''.join(traceback.format_exception(exception))}")


@contextmanager
def building(
    project: Path | None, listener: Listener, jobs: int | None = None, mode: Mode = Mode.BUILD
) -> Iterator[Build]:
    """Open the store for a build. Afterwards stop what still runs, and keep the store in bounds."""
    cap = upkeep.size_cap()
    if project:
        code.forget()  # it may have passes of its own, which its user is editing
    if os.environ.get("NGBUILD_REMOTE"):
        listener.say("NGBUILD_REMOTE is ignored: shared stores are not implemented yet")
    with ExitStack() as stack:
        store = stack.enter_context(open_store(read_only=mode is not Mode.BUILD))
        if mode is Mode.BUILD and len(store.layers) > 1:
            listener.say(f"{store.layers[1].parent} is read-only, so new results will not be kept")
        site = Site(store, Pool(store, listener.say), listener.say)
        build = Build(site, project, listener, jobs or default_jobs(), mode)
        try:
            yield build
        finally:
            site.pool.cancel()
            build.history.save(list(build.outcomes))
            if project:
                save_timelines(store, project, build.outcomes)
    if len(store.layers) == 1:
        upkeep.tidy(store, cap)
