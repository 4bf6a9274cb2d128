"""The identity of the code that an action runs, found without importing any of it.

It is the source of every module that the action can reach by import statements, with versions
standing in for installed libraries.
"""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.machinery import PathFinder
from pathlib import Path

from ngbuild.tasks.files import digest_bytes, digest_file
from ngbuild.tasks.store import name_of

# Parsing would take longer than all the rest of a build with nothing to do. These patterns err
# the safe way: prose that reads like an import can only add to a key.
_IMPORT = re.compile(r"import\b[ \t]*(\((?:[^)#]+|#.*)*|[^\n;]*)")
_FROM = re.compile(r"\bfrom[ \t]*([\w.]+)[ \t]*$")
_COMMENT = re.compile(r"#.*")
_ONLY_FOR_TYPES = re.compile(r"\nif TYPE_CHECKING:\n(?:(?:[ \t].*)?\n)*")


@dataclass(frozen=True)
class Code:
    """Digests of modules and data files, and versions of libraries, by name."""

    parts: Mapping[str, str]

    @cached_property
    def digest(self) -> str:
        return name_of(self.parts)


@cache
def code_of(*modules: str, data: str | None = None, project: Path | None = None) -> Code:
    """Identify `modules`, and the files in the package `data`. `project` is searched first."""
    own = {"ngbuild", *(module.partition(".")[0] for module in modules)}
    parts: dict[str, str] = {}
    pending, seen = list(modules), set(modules)
    while pending:
        module = pending.pop()
        top = module.partition(".")[0]
        if not (home := _home(top, project)):
            continue
        if top not in own and is_installed(str(home)):
            parts[top] = _version(home)
        elif source := _source(module, project):
            parts[module], imported = source
            pending += imported - seen
            seen |= imported
    if data and (home := _home(data.partition(".")[0], project)):
        for file in home.joinpath(*data.split(".")[1:]).iterdir():
            if file.is_file():
                parts[f"{data}/{file.name}"] = digest_file(file)
    return Code(parts)


def forget() -> None:
    """Read all code again when it is next asked for."""
    for function in (code_of, _home, _source, _version):
        function.cache_clear()


def is_installed(path: str) -> bool:
    return f"{os.sep}site-packages{os.sep}" in path or f"{os.sep}dist-packages{os.sep}" in path


@cache
def _home(top: str, project: Path | None) -> Path | None:
    """The folder or file of a top-level module, unless it is missing or Python's own."""
    local = PathFinder.find_spec(top, [str(project)]) if project and top != "ngbuild" else None
    spec = local if local and local.origin else None
    if spec is None and top not in sys.stdlib_module_names:
        try:
            spec = importlib.util.find_spec(top)
        except (ImportError, ValueError):
            return None
        if spec is None or spec.origin is None:  # a folder with no __init__.py is the last choice
            spec = local or spec
    if spec is None:
        return None
    places = [*(spec.submodule_search_locations or ()), spec.origin]
    return Path(places[0]) if places[0] else None


@cache
def _source(module: str, project: Path | None) -> tuple[str, set[str]] | None:
    """A module's digest, and the names of what importing or calling it may import."""
    top, *rest = module.split(".")
    if not (home := _home(top, project)):
        return None
    stem = os.path.join(home, *rest)
    parent = module.rpartition(".")[0]
    for path, package in ((f"{stem}/__init__.py", module), (f"{stem}.py", parent), (stem, parent)):
        if os.path.isfile(path) and (path != stem or not rest):
            data = Path(path).read_bytes()
            text = data.decode(errors="replace").replace("\r\n", "\n").replace("\\\n", " ")
            imported = _imports(_ONLY_FOR_TYPES.sub("\n", text), package)
            return digest_bytes(data), {n for name in (module, *imported) for n in _lineage(name)}
    return None


def _imports(text: str, package: str) -> Iterator[str]:
    position = 0
    while match := _IMPORT.search(text, position):
        position = match.start() + 1
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        prefix = ""
        if origin := _FROM.search(line):
            try:
                prefix = importlib.util.resolve_name(origin[1], package) + "."
            except ImportError:
                continue
        elif line.rstrip()[-1:] not in ("", ":", ";"):
            continue
        for item in _COMMENT.sub("", match[1]).lstrip("(").split(","):
            yield prefix + "".join(item.split()[:1])


def _lineage(name: str) -> Iterator[str]:
    """Importing a.b.c runs a, a.b and a.b.c."""
    parts = name.split(".")
    for length, part in enumerate(parts, 1):
        if not part.isidentifier():
            return
        yield ".".join(parts[:length])


@cache
def _version(home: Path) -> str:
    """An installed library's version, as its metadata folder spells it."""
    name = home.name.partition(".")[0].lower()
    folders = sorted(entry for entry in os.listdir(home.parent) if entry.endswith(".dist-info"))
    if named := [folder for folder in folders if folder.lower().startswith(f"{name}-")]:
        return " ".join(named)
    # Its distribution goes by another name: find those that installed it.
    records = [home.parent / folder / "RECORD" for folder in folders]
    needle = f"\n{home.name}{'/' if home.is_dir() else ','}".encode()
    return " ".join(
        r.parent.name for r in records if r.exists() and needle in b"\n" + r.read_bytes()
    )
