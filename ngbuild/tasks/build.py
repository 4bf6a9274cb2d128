"""One run of the build: for each step that doit offers, find its result or make it."""

from __future__ import annotations

import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Literal

from ngbuild.errors import BuildError, NgbuildError, PipelineError
from ngbuild.tasks import code, upkeep
from ngbuild.tasks.files import describe_os_error
from ngbuild.tasks.history import History
from ngbuild.tasks.pool import CodeChangedError, Pool
from ngbuild.tasks.step import Site, Stage, Step
from ngbuild.tasks.store import Result, open_store

_MOST_JOBS = 16  # by default; more workers would spend longer starting than compiling


class Mode(Enum):
    BUILD = auto()
    TRIAL = auto()  # run what is needed, but leave the store as it is
    EXPLAIN = auto()  # as TRIAL, but only read the sources; say what else would run


@dataclass(frozen=True)
class Outcome:
    name: str
    stage: Stage
    # The last two are predictions: a task may run if it waits for one that would.
    status: Literal["ran", "cached", "failed", "would run", "may run"]
    seconds: float
    reason: str
    error: NgbuildError | None = None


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
        self._key_locks: dict[str, threading.Lock] = {}

    @property
    def errors(self) -> list[NgbuildError]:
        return [outcome.error for outcome in self.outcomes.values() if outcome.error]

    def is_cached(self, step: Step) -> bool:
        """Finish a step if that takes no work."""
        started = time.perf_counter()
        with suppress(NgbuildError, OSError):  # `run` will meet it again, and report it
            if all(need.done for need in step.needs) and (action := step.identify(self.site)):
                step.action = action
                if result := step.lookup(self.site, action):
                    self._finish(step, result, started, None)
                    return True
        return False

    def run(self, step: Step) -> bool:
        """Finish a step, and return whether it succeeded. Any thread may call this."""
        started = time.perf_counter()
        try:
            try:
                self._run(step)
            except CodeChangedError:
                code.forget()
                step.action = None
                self._run(step)
        except Exception as exception:
            if not self.site.pool.cancelled:
                error = _as_reported(exception, step)
                seconds = time.perf_counter() - started
                self._report(
                    step, Outcome(step.name, step.stage, "failed", seconds, str(error), error)
                )
            return False
        return True

    def _run(self, step: Step) -> None:
        if waiting := [need.name for need in step.needs if not need.done]:
            if self._mode is not Mode.EXPLAIN:
                raise BuildError(f"it needs {waiting[0]}, which has not run in this process")
            reason = f"if {waiting[0]} gives a new result"
            self._report(step, Outcome(step.name, step.stage, "may run", 0.0, reason))
            return
        started = time.perf_counter()
        action = step.action or step.identify(self.site)
        if action is None:
            with self._slots:
                step.prepare(self.site)
            action = step.identify(self.site)
        assert action is not None
        step.action = action
        # Models and targets have work in common. One step does it, and the others find it done.
        with self._key_locks.setdefault(action.key, threading.Lock()):
            if result := step.lookup(self.site, action):
                self._finish(step, result, started, None)
                return
            reason = self.history.reason(step, action)
            if self._mode is Mode.EXPLAIN and step.stage != "import":
                self._report(step, Outcome(step.name, step.stage, "would run", 0.0, reason))
                return
            with self._slots:
                started = time.perf_counter()
                self.listener.start(step.name)
                self._finish(step, step.execute(self.site, action), started, reason)

    def _finish(self, step: Step, result: Result, started: float, reason: str | None) -> None:
        step.done = result
        seconds = time.perf_counter() - started
        if reason is None:
            outcome = Outcome(step.name, step.stage, "cached", seconds, "found in the store")
        elif self._mode is Mode.EXPLAIN:
            outcome = Outcome(step.name, step.stage, "would run", seconds, reason)
        else:
            outcome = Outcome(step.name, step.stage, "ran", seconds, reason)
        self._report(step, outcome)

    def _report(self, step: Step, outcome: Outcome) -> None:
        self.outcomes[step] = outcome
        self.listener.finish(outcome)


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
    if len(store.layers) == 1:
        upkeep.tidy(store, cap)
