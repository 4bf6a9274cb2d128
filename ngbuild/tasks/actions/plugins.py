"""Make a backend again in a worker, and call it."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from ngbuild.errors import BuildError, NgbuildError
from ngbuild.runtime import entry_points
from ngbuild.tasks.claims import require_same

if TYPE_CHECKING:
    from ngbuild.tasks.backends import Backend


def remake(identity: Mapping[str, Any]) -> Backend:
    """Refuse to stand in for another version than the one that the key names."""
    module, _, name = identity["class"].partition(":")
    invalidate_caches()  # it may have been installed since this worker started
    with blamed(identity["name"]):
        kind = attrgetter(name)(import_module(module))
        backend: Backend = kind(identity["name"], identity["settings"])
        if identity["package"]:
            backend.package = entry_points.package(entry_points.BACKENDS, backend.name)
        found = backend.identity
    found, wanted = (
        {f"backend {backend.name}": f"{x['package']} {x['version']}".strip()}
        for x in (found, identity)
    )
    require_same(found, wanted)
    return backend


@contextmanager
def blamed(name: str) -> Iterator[None]:
    try:
        yield
    except NgbuildError:
        raise
    except (Exception, SystemExit):
        raise BuildError(f"the backend {name} failed\n{traceback.format_exc().rstrip()}") from None
