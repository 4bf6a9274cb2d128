"""The `package` step, which keeps an artifact's folder equal to what the store says it should be.

The runtime's files are named after their content, and the manifest that names them is renamed
into place last. So at any moment, and after any kill, the folder holds one whole artifact.
"""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ngbuild.runtime.manifest import MANIFEST
from ngbuild.tasks import files
from ngbuild.tasks.action import Action
from ngbuild.tasks.step import Site, Step
from ngbuild.tasks.store import Result, Store, locked


class Package(Step):
    """With no `folder`, it only works out what the artifact holds."""

    if_unchanged = "the artifact is missing, or was altered"

    def __init__(
        self,
        path: Sequence[str],
        needs: Sequence[Step],
        describe: Callable[[], Action],
        folder: Path | None,
    ) -> None:
        super().__init__("package", path, needs, describe)
        self.folder = folder

    def lookup(self, site: Site, action: Action) -> Result | None:
        result = super().lookup(site, action)
        if result and self.folder and not is_published(site.store, result.outputs, self.folder):
            return None
        return result

    def execute(self, site: Site, action: Action) -> Result:
        result = super().lookup(site, action) or super().execute(site, action)
        if self.folder:
            publish(site.store, result.outputs, self.folder)
        return result


def is_published(store: Store, contents: Mapping[str, str], folder: Path) -> bool:
    """Whether `folder` holds these blobs under these names, and nothing else."""
    try:
        names = set(os.listdir(folder))
    except OSError:
        return False
    return names == set(contents) and all(_holds(store, folder / n, contents[n]) for n in names)


def publish(store: Store, contents: Mapping[str, str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, fcntl.LOCK_EX):
        added = []
        try:
            for name in sorted(contents, key=MANIFEST.__eq__):
                path = folder / Path(name).name
                if not _holds(store, path, contents[name]):
                    added += [] if os.path.lexists(path) else [path]
                    _copy(store, contents[name], path)
        except OSError:
            for path in added:
                path.unlink(missing_ok=True)
            raise
        for name in set(os.listdir(folder)) - set(contents):
            remove(folder / name)


def _copy(store: Store, digest: str, path: Path) -> None:
    """Never write into the old file, which a running process may have mapped."""
    with files.draft(path.parent) as draft:
        shutil.copyfile(store.blob(digest), draft)
        if path.is_dir():
            remove(path)
        draft.replace(path)
    store.vouch(path, digest)


def _holds(store: Store, path: Path, digest: str) -> bool:
    try:
        return not path.is_symlink() and store.fingerprint(path) == digest
    except OSError:
        return False


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
