"""Find what installed packages offer, and keep their failures from looking like ngbuild's."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ngbuild.errors import NgbuildError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

BACKENDS, LOADERS = "ngbuild.backends", "ngbuild.loaders"  # the groups
_NAME = re.compile(r"\w[\w.-]{0,99}(?<!\.)", re.ASCII)  # it becomes a folder's, and part of tasks'


@dataclass(frozen=True)
class Plugin:
    name: str
    package: str  # with its version
    value: Any = None

    def __str__(self) -> str:
        return f"the backend {self.name} (from {self.package})"

    @contextmanager
    def blamed(
        self, kind: type[NgbuildError], verb: str = "failed", traced: bool = False
    ) -> Iterator[None]:
        try:
            yield
        except NgbuildError:
            raise
        except (Exception, SystemExit) as error:
            cause = (
                f"\n{traceback.format_exc()}" if traced else f": {type(error).__name__}: {error}"
            )
            raise kind(f"{self} {verb}{cause}".rstrip()) from error


def names(group: str) -> list[str]:
    return sorted({entry.name for entry in _entries(group)})


def modules(group: str, name: str) -> list[str]:
    return [entry.module for entry in _entries(group) if entry.name == name]


def load(group: str, name: str, kind: type[NgbuildError]) -> Plugin:
    """Import an entry point, or raise an error of this kind."""
    entries = {_package(entry): entry for entry in _entries(group) if entry.name == name}
    if not entries:
        raise kind(f"no installed package provides the backend {name}")
    if len(entries) > 1:
        raise kind(f"{' and '.join(sorted(entries))} both define the backend {name}: remove one")
    (entry,) = entries.values()
    plugin = Plugin(name, _package(entry))
    with plugin.blamed(kind, "cannot be imported"):
        return replace(plugin, value=entry.load())


def _entries(group: str) -> list[EntryPoint]:
    from importlib.metadata import distributions  # slow to import

    entries: dict[str, list[EntryPoint]] = {}
    for distribution in distributions():
        try:
            if offered := distribution.entry_points.select(group=group):
                entries.setdefault(distribution.name, list(offered))  # the first on the path wins
        except (OSError, TypeError, ValueError):  # one package's bad metadata hides only its own
            continue
    return [entry for own in entries.values() for entry in own if _NAME.fullmatch(entry.name)]


def _package(entry: EntryPoint) -> str:
    return f"{entry.dist.name} {entry.dist.version}" if entry.dist else entry.module
