"""What a user's code read while it ran, as a compiler's dependency file would list it.

Import statements do not show it all: code may extend `sys.path`, import by name or open data.
A read is named KIND:SUBJECT, and `observe` gives what it would find now.

Python does not hear what a library opens from C, as safetensors and h5py do. So a file also counts
as read if the code or its options hold the parts of its path, unless the code writes it.
"""

from __future__ import annotations

import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import all_suffixes
from pathlib import Path
from types import CodeType
from typing import Any

from ngbuild.engine import code
from ngbuild.engine.files import digest_file
from ngbuild.engine.store import name_of

UNSEEN = "unseen:another program"  # whose reads cannot be known, so it never matches
_PROGRAMS = {"os.exec", "os.fork", "os.posix_spawn", "os.system", "subprocess.Popen"}
_PROGRAMS |= {"socket.connect"}
_LAUNCHERS = "multiprocessing.popen_"  # modules that start processes with no audit event
_OPENINGS = {"open", "ctypes.dlopen", "sqlite3.connect"}
_PYTHONS = ("<frozen ", f"{os.path.dirname(os.__file__)}/")
_MOST_PARTS = 4  # of a path that code puts together
_NGBUILD = f"{Path(__file__).parents[1]}/"


def read_of(kind: str, path: Path, project: Path) -> str:
    return f"{kind}:{path.relative_to(project) if path.is_relative_to(project) else path}"


def observe(read: str, project: Path, digest: Callable[[Path], str] = digest_file) -> str:
    kind, _, subject = read.partition(":")
    path = project / subject
    try:
        match kind:
            case "file":
                return digest(path) if path.is_file() else ""
            case "entry":
                return "folder" if path.is_dir() else str(os.path.getsize(path))
            case "listing":
                return name_of(sorted(os.listdir(path)))
            case "variable":
                return name_of(os.environ.get(subject))
            case "library":
                return code.library_version(subject)
    except OSError:
        return ""
    return os.urandom(16).hex()


class Recorder:
    """From when it is made until `finish`. It cannot be removed, so it needs its own process.

    It leaves out what the key holds already: the `modules` that import statements lead to. The
    package in `home` is the user's even if it is installed.
    """

    def __init__(
        self, project: Path, modules: Collection[str], options: object, home: str | None = None
    ) -> None:
        self._project, self._modules, self._home = project, modules, home
        self._keyed = {code.file_of(module, project) for module in modules}
        self._usual = {str(project), *map(os.path.abspath, sys.path)}
        self._ignored = (*_PYTHONS, _NGBUILD, "/proc/", "/sys/", f"{tempfile.gettempdir()}/")
        self._reads: dict[str, str] = {}
        self._named: dict[str, str] = {}  # reads that are only presumed
        self._written: set[str] = set()
        self._is_finished = False
        self._observing: set[int] = set()  # threads, which must not hear themselves
        self._presume(options, project)
        sys.addaudithook(self._hear)
        sys.meta_path.insert(0, self)
        # These two raise no audit event.
        stat, variable = os.stat, type(os.environ).__getitem__

        def spy_on_stat(path: Any, **options: Any) -> os.stat_result:
            self._add_path("entry", path)
            return stat(path, **options)

        def spy_on_variable(environment: Any, name: Any) -> Any:
            if self._is_listening and self._is_for_user():
                self._add(f"variable:{os.fsdecode(name)}")
            return variable(environment, name)

        os.stat = spy_on_stat
        type(os.environ).__getitem__ = spy_on_variable  # type: ignore[method-assign]

    def finish(self) -> dict[str, str]:
        """What each read found, the first time."""
        self._is_finished = True
        return {
            x: found for x, found in self._named.items() if x not in self._written
        } | self._reads

    @property
    def _is_listening(self) -> bool:
        return not self._is_finished and threading.get_ident() not in self._observing

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Find nothing, but note each place where a module would have been found."""
        top, own = name.partition(".")[0], name.rpartition(".")[2]
        if not self._is_listening or not self._is_for_user():
            return
        if name.startswith(_LAUNCHERS):
            self._add(UNSEEN)
        is_keyed = name in self._modules or top in sys.stdlib_module_names
        for folder in map(os.path.abspath, path or sys.path):
            if not (is_keyed and (path or folder in self._usual)):
                for ending in ("/__init__.py", *all_suffixes()):
                    self._add_path("file", f"{folder}/{own}{ending}")
        if top not in self._modules and not is_keyed:
            self._add(f"library:{top}")

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_listening:
            return
        if event == "open" and arguments[2] & os.O_WRONLY:
            self._written.update(self._read_of("file", arguments[0]))
        elif event in _OPENINGS:
            if "/__pycache__/" in str(arguments[0]) and self._is_the_users(str(arguments[0])):
                raise OSError("the source may be newer")  # so Python reads that instead
            self._add_path("file", arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            if "importlib" not in sys._getframe(1).f_code.co_filename:  # see `find_spec`
                self._add_path("listing", arguments[0] or ".")
        elif event in _PROGRAMS and self._is_for_user():
            self._add(UNSEEN)
        elif event == "exec":
            file = getattr(arguments[0], "co_filename", "")
            if file.endswith(".py") and self._is_the_users(os.path.abspath(file)):
                self._presume(arguments[0], Path(file).parent)

    def _presume(self, holder: object, folder: Path) -> None:
        with self._unheard():
            for path in _files_named(set(_texts(holder)), {Path(), folder}):
                for read in self._read_of("file", path):
                    self._named.setdefault(read, observe(read, self._project))

    def _add_path(self, kind: str, given: object) -> None:
        for read in self._read_of(kind, given) if self._is_listening else ():
            self._add(read)

    def _read_of(self, kind: str, given: object) -> Iterator[str]:
        """None, unless it is a path of the user's that the key lacks."""
        if isinstance(given, str | bytes | os.PathLike):
            path = Path.cwd() / os.fsdecode(given)
            if str(path) not in self._keyed and self._is_the_users(str(path)):
                yield read_of(kind, path, self._project)

    def _is_the_users(self, path: str) -> bool:
        if code.is_installed(path := f"{path}/"):
            return self._home is not None and path.startswith(f"{self._home}/")
        return not path.startswith(self._ignored)

    def _is_for_user(self) -> bool:
        """Whether the user's code is the cause: not ngbuild, nor a library that is being loaded."""
        for frame, _ in traceback.walk_stack(sys._getframe(2)):
            file, is_loading = frame.f_code.co_filename, frame.f_code.co_name == "<module>"
            if self._is_the_users(file):
                return True
            if file.startswith(_NGBUILD) or (is_loading and code.is_installed(file)):
                return False
        return True  # in a thread that it started

    def _add(self, read: str) -> None:
        if read not in self._reads:
            with self._unheard():
                self._reads[read] = observe(read, self._project)

    @contextmanager
    def _unheard(self) -> Iterator[None]:
        self._observing.add(threading.get_ident())
        try:
            yield
        finally:
            self._observing.remove(threading.get_ident())


def _files_named(texts: set[str], folders: set[Path]) -> Iterator[Path]:
    """By one of some texts, or by several in a row, as in `here / "data" / "table.h5"`."""
    parts = texts | {text.lstrip("/") for text in texts}  # as an f-string leaves them
    for _ in range(_MOST_PARTS):
        paths = {folder / part for folder in folders for part in parts}
        yield from filter(os.path.isfile, paths)
        folders = set(filter(os.path.isdir, paths - folders))


def _texts(holder: object) -> Iterator[str]:
    match holder:
        case str():
            yield holder
        case CodeType():
            yield from _texts(holder.co_consts)
        case Mapping():
            yield from _texts(list(holder.values()))
        case list() | tuple() | frozenset():
            for item in holder:
                yield from _texts(item)
