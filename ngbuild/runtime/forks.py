"""Libraries whose threads and locks do not survive a fork."""

from __future__ import annotations

import ctypes
import os
import weakref

from ngbuild.errors import ArtifactError


class ForkGuard:
    """One for each library."""

    def __init__(self, library: str) -> None:
        self._library = library
        self.owner: int | None = None  # the process that started the library
        self._holders: weakref.WeakSet[object] = weakref.WeakSet()
        os.register_at_fork(after_in_child=self._leak)

    def check(self) -> None:
        if self.owner is not None and self.owner != os.getpid():
            raise self.error("does not work")

    def claim(self) -> None:
        """Call it before the library starts, as another thread may fork at any time."""
        self.check()
        self.owner = os.getpid()

    def keep(self, holder: object) -> None:
        """A forked process never frees this: a destructor would wait for threads that are gone."""
        self._holders.add(holder)

    def error(self, symptom: str) -> ArtifactError:
        return ArtifactError(
            f"{self._library} {symptom} in a process forked from one that uses it: load the model "
            "only after the fork, or start processes with the method spawn"
        )

    def _leak(self) -> None:
        for holder in self._holders:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))
