"""The `package` step, which keeps an artifact's folder equal to what the store says it should be.

The runtime's files are named after their content, and the manifest that names them is renamed
into place last. So at any moment, and after any kill, the folder holds one whole artifact.
"""

from __future__ import annotations

import fcntl
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from ngbuild.engine import files
from ngbuild.engine.action import Action
from ngbuild.engine.step import Site, Step
from ngbuild.engine.store import Result, Store, locked
from ngbuild.errors import ArtifactError, BuildError
from ngbuild.formats import MANIFEST

_WORTH_LINKING = 16 << 20  # bytes of a blob; a smaller one is as soon copied
_FILE_NAME = re.compile(r"\w[\w.-]*")
_OURS = re.compile(r".*-[0-9a-f]{16}(\..*)?")  # a draft, or a file named after its content


class Package(Step):
    """With no `folder`, it only works out what the artifact holds."""

    if_unchanged = "the artifact is missing, or was altered"
    echoes = ("provenance",)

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

    def accepts(self, result: Result) -> bool:
        return MANIFEST in result.outputs and all(map(_FILE_NAME.fullmatch, result.outputs))

    def execute(self, site: Site, action: Action) -> Result:
        result = super().lookup(site, action)
        if not result or not site.store.download(result.outputs.values()):
            result = super().execute(site, action)
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
            with locked(self.folder.parent, fcntl.LOCK_EX):  # so that each target finds the others
                publish(site.store, result.outputs, self.folder, self.folder.parent.iterdir())
        return result


def is_published(store: Store, contents: Mapping[str, str], folder: Path) -> bool:
    """Whether `folder` holds these blobs under these names, and nothing else of ours."""
    try:
        strays = _ours(folder) - set(contents)
    except OSError:
        return False
    return not strays and all(_holds(store, folder / name, x) for name, x in contents.items())


def publish(
    store: Store, contents: Mapping[str, str], folder: Path, siblings: Iterable[Path] = ()
) -> None:
    """Copy everything before renaming anything, so that a full disk changes nothing.

    An old file is never written into, as a running process may have it mapped. So in a model's
    folder, whose targets are `siblings`, weights can be a hard link to theirs or to the store's.
    """
    siblings = list(siblings)
    if wrong := [name for name in contents if not _FILE_NAME.fullmatch(name)]:
        raise BuildError(f"an artifact cannot hold a file named {wrong[0]!r}")
    folder.mkdir(parents=True, exist_ok=True)
    if _is_foreign(folder):
        verb = "links to" if folder.is_symlink() else "is"
        raise BuildError(f"{folder} {verb} a folder of other files, which a build could replace")
    with locked(folder, fcntl.LOCK_EX), ExitStack() as stack:
        drafts, before = {}, _ours(folder)
        for name in sorted(contents, key=MANIFEST.__eq__):
            if not _holds(store, folder / name, contents[name]):
                if name not in (*before, MANIFEST) and (folder / name).exists():
                    raise BuildError(f"{folder / name} is in the way, and is no artifact's file")
                drafts[name] = stack.enter_context(files.draft(folder))
                blob = store.blob(contents[name])
                twins = _twins(store, blob, name, siblings)
                if not any(_linked(store, x, contents[name], drafts[name]) for x in twins):
                    files.copy(blob, drafts[name])
        for name, draft in drafts.items():
            if (path := folder / name).is_dir():
                files.remove(path)
            draft.replace(path)
            # A link has changed the ctime of the file under each of its names.
            for alias in {path, store.path("blobs", contents[name]), *(x / name for x in siblings)}:
                if os.path.exists(alias) and alias.samefile(path):
                    store.vouch(alias, contents[name])
        for name in before - set(contents):
            files.remove(folder / name)


def _twins(store: Store, blob: Path, name: str, siblings: Sequence[Path]) -> Iterator[Path]:
    if siblings and name.startswith("weights"):
        yield from (folder / name for folder in siblings)
        # A blob serves one model at most, so that whoever writes into an artifact harms no other.
        facts = blob.stat()
        if facts.st_size >= _WORTH_LINKING and facts.st_nlink == 1 and store.root in blob.parents:
            yield blob


def _linked(store: Store, twin: Path, digest: str, draft: Path) -> bool:
    if _holds(store, twin, digest):
        with suppress(OSError):  # not every file system has hard links
            draft.hardlink_to(twin)
            return True
    return False


def withdraw(folder: Path) -> None:
    """Remove an artifact, or the artifacts of a model. Whatever else lies beside them stays."""
    for manifest in (*folder.glob(MANIFEST), *folder.glob(f"*/{MANIFEST}")):
        if _is_reserved(manifest.parent):
            files.remove(manifest.parent)
        else:
            retract(manifest.parent)
    with suppress(OSError):
        folder.rmdir()


def retract(folder: Path) -> bool:
    """Remove only the files that a manifest names, and then its folders if they are empty."""
    for name in (names := _named(folder)):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
        folder.parent.rmdir()
    return bool(names)


def _named(folder: Path) -> list[str]:
    """The manifest and its files, if it is ngbuild's."""
    from ngbuild.runtime.manifest import Manifest

    try:
        return [MANIFEST, *(file.name for file in Manifest.read(folder).files.values())]
    except ArtifactError:
        return []


def _is_reserved(folder: Path) -> bool:
    """All in artifacts/MODEL/TARGET is ngbuild's. Any other folder may hold the user's files."""
    return folder.parents[1].name == "artifacts" and not folder.is_symlink()


def _ours(folder: Path) -> set[str]:
    """What a build may replace or remove."""
    names = _listing(folder)
    if _is_reserved(folder):
        return names
    return {*_named(folder), *filter(_OURS.fullmatch, names)}


def _is_foreign(folder: Path) -> bool:
    return bool(_listing(folder)) and not _ours(folder)


def _listing(folder: Path) -> set[str]:
    # NFS keeps a deleted file under such a name for as long as a process has it open.
    return {name for name in os.listdir(folder) if not name.startswith(".nfs")}


def _holds(store: Store, path: Path, digest: str) -> bool:
    try:
        return not path.is_symlink() and store.fingerprint(path, is_ours=True) == digest
    except OSError:
        return False
