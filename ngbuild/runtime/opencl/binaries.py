"""The cache of device binaries. It only ever saves time: whatever fails in it counts as a miss.

Kernels are compiled in batches. A file named by its own digest holds a batch's binary, and a file
named by each kernel's key holds that digest. So a changed model compiles only its new kernels.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

_FOLDER = "opencl-1"  # with the version of this layout
_MOST_BYTES = 1 << 30


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Binaries:
    def __init__(self, compiler: Sequence[str]) -> None:
        """`compiler` is all that a binary depends on besides its source."""
        self._compiler = compiler
        caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        root = os.path.expanduser(os.environ.get("NGBUILD_CACHE") or f"{caches}/ngbuild")
        self._folder = Path(root, _FOLDER)

    @property
    def is_writable(self) -> bool:
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder.is_dir() and os.access(self._folder, os.W_OK)

    def find(self, source: str) -> str | None:
        """The digest of a binary that holds this kernel."""
        key = self._key(source)
        entry = re.fullmatch(rb"(\w{64}) (\w{64})", self._read(f"{key}.key"))
        return entry[2].decode() if entry and entry[1] == key.encode() else None

    def get(self, digest: str) -> bytes | None:
        """A driver may crash on a damaged binary, so it never sees one."""
        binary = self._read(f"{digest}.bin")
        return binary if _digest(binary) == digest else None

    def put(self, sources: Iterable[str], binary: bytes) -> None:
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._write(f"{(digest := _digest(binary))}.bin", binary)
            for key in map(self._key, sources):
                self._write(f"{key}.key", f"{key} {digest}".encode())
            self._trim()

    def _key(self, source: str) -> str:
        return _digest(json.dumps([*self._compiler, source]).encode())

    def _read(self, name: str) -> bytes:
        path, data = self._folder / name, b""
        with suppress(OSError):
            if path.is_file():
                data = path.read_bytes()
                os.utime(path)  # for `_trim`
        return data

    def _write(self, name: str, data: bytes) -> None:
        descriptor, draft = tempfile.mkstemp(prefix=".draft-", dir=self._folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(data)
            os.replace(draft, self._folder / name)
        finally:
            Path(draft).unlink(missing_ok=True)

    def _trim(self) -> None:
        """Keep the files that were used last."""
        files = [(entry.stat(), entry.path) for entry in os.scandir(self._folder)]
        total = 0
        for facts, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            if (total := total + facts.st_size) > _MOST_BYTES:
                os.unlink(path)
