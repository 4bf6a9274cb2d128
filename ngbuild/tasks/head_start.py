"""Start a worker as soon as an import seems due, for numpy and the graph's ops are slow to load.

A wrong guess costs only an idle process. This module is light, so that the command can guess
before it has loaded the rest of itself.
"""

import os
from pathlib import Path

from ngbuild.engine.pool import warm
from ngbuild.engine.store import Store, default_root, name_of

_MODULE = "ngbuild.emit.weights"  # which every import leads to
_ONNX = "ngbuild.frontends.onnx"
_MOST_WATCHED = 32


def guess() -> None:
    """Go by the files that changed before earlier builds from this folder."""
    store = Store([default_root()])
    if not store.root.exists() or any(store.seems_new(Path(x)) for x in _watched(store)):
        warm(_MODULE)


def watch(store: Store, path: Path) -> None:
    """Hear of a source's file that is about to be hashed."""
    if store.seems_new(path):
        warm(_MODULE)
        watched = _watched(store)
        # If it was seen before, it may only have new weights, which need no frontend.
        if path.suffix.lower() == ".onnx" and str(path) not in watched:
            warm(_ONNX)
        store.note("notes", _note(), list(dict.fromkeys([str(path), *watched])))


def _watched(store: Store) -> list[str]:
    return list(store.read("notes", _note()) or ())[:_MOST_WATCHED]


def _note() -> str:
    return name_of("changing", os.getcwd())
