"""A worker process: it reads requests and writes replies, a line of JSON each."""

from __future__ import annotations

import gc
import json
import os
import queue
import re
import signal
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from importlib import import_module, machinery
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType
from typing import Any

from ngbuild.engine.claims import MismatchError, check
from ngbuild.engine.code import file_of, is_installed
from ngbuild.engine.files import describe_os_error, digest_bytes
from ngbuild.engine.store import Store
from ngbuild.engine.work import Call, revive
from ngbuild.errors import NgbuildError

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_DIGEST = re.compile(r"[0-9a-f]{64}")
_loaded: dict[str, tuple[str, str]] = {}  # the file that each module was made from, and its digest
_keyed: set[str] = set()  # modules that keys hold by their source, as they do installed plugins


class _Loader(machinery.SourceFileLoader):
    """Makes sure that the code that runs is the code that keys describe."""

    def get_code(self, fullname: str) -> CodeType | None:
        if self._is_editable() or fullname.startswith("ngbuild.") or fullname in _keyed:
            _loaded[fullname] = self.path, digest_bytes(self.get_data(self.path))
        return super().get_code(fullname)

    def get_data(self, path: str) -> bytes:
        if path.endswith(".pyc") and self._is_editable() and not self._is_fresh(path):
            raise OSError("the source may be newer")
        return super().get_data(path)

    def _is_fresh(self, bytecode: str) -> bool:
        """Python trusts bytecode if its source has the same size, and mtime to the second.

        Users' modules are compiled anew, as a link or a renamed folder can swap in an older file.
        """
        is_ours = self.name.partition(".")[0] == "ngbuild"
        return is_ours and os.stat(bytecode).st_mtime_ns > os.stat(self.path).st_ctime_ns

    def _is_editable(self) -> bool:
        return not is_installed(self.path) and not self.path.startswith(_STANDARD_LIBRARY)


def serve(requests_descriptor: int, replies_descriptor: int) -> None:
    loaders = [
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_Loader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    ]
    sys.path_hooks.insert(0, machinery.FileFinder.path_hook(*loaders))
    sys.path_importer_cache.clear()
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # a prompt at the terminal fails, and never waits
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    gc.set_threshold(100_000)  # graphs are millions of objects, and few of them are garbage
    for descriptor in (requests_descriptor, replies_descriptor):
        os.set_inheritable(descriptor, False)
    # If this process dies, no fork of it may hold the pipe open and keep the build waiting.
    os.register_at_fork(after_in_child=lambda: os.dup2(2, replies_descriptor))
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests_descriptor, requests), daemon=True).start()
    gc.freeze()
    gc.enable()
    with open(replies_descriptor, "w") as replies:
        while True:
            if "preload" in (request := json.loads(requests.get())):
                _load(request["preload"])
                continue
            reply = _answer(request)
            sys.stdout.flush()
            print(json.dumps(reply), file=replies, flush=True)
            if "outputs" in reply:
                for module in resolve_name(request["function"]).heralds:
                    if requests.empty():
                        _load(module)


def _load(module: str) -> None:
    """Most of what it makes lives as long as the process, so the collector may ignore it."""
    if module not in sys.modules:
        gc.collect()
        gc.disable()
        with suppress(Exception):  # the action that needs it will say what is wrong
            import_module(module)
        gc.freeze()
        gc.enable()


def _listen(descriptor: int, requests: queue.SimpleQueue[bytes]) -> None:
    """Pass requests on. When the build ends, even by SIGKILL, end this worker and its children."""
    with open(descriptor, "rb") as lines:
        for line in lines:
            requests.put(line)
    os.killpg(os.getpid(), signal.SIGKILL)


def _is_outdated(code: dict[str, str], project: str | None) -> bool:
    """A user's code may take a module from another place than its key expects. That is a read."""
    others = {name: file for name, (file, x) in _loaded.items() if code.get(name, x) != x}
    return any(not project or file == file_of(name, Path(project)) for name, file in others.items())


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    if "environment" in request:
        os.environ.clear()
        os.environ.update(request["environment"])
    store = Store([Path(layer) for layer in request["store"]])
    tempfile.tempdir = str(store.drafts)  # where what a kill leaves behind is swept up
    call = Call(store, request["inputs"], request["places"], request["code"])
    _keyed.update(name for name, part in request["code"].items() if _DIGEST.fullmatch(part))
    loaded_before = set(_loaded)
    try:
        if request["claims"]:
            check(request["claims"])
        options = {name: revive(value) for name, value in request["options"].items()}
        facts = resolve_name(request["function"])(**options).run(call)
        reply = {"outputs": call.outputs, "facts": facts or {}}
    except MismatchError as error:
        return {"error": "MismatchError", "message": str(error)}
    except NgbuildError as error:
        reply = {"error": type(error).__name__, "message": str(error)}
    except OSError as error:
        reply = {"error": "MachineError", "message": describe_os_error(error)}
    except MemoryError:
        reply = {"error": "MachineError", "message": "out of memory: try fewer jobs, with -j 1"}
    except Exception:
        reply = {"error": "BuildError", "message": f"internal error\n{traceback.format_exc()}"}
    if _is_outdated(request["code"], request["places"].get("project")):
        return {"outdated": True}
    if request["code"] and "project" not in request["places"]:  # whose reads are recorded
        for module in sorted(_loaded.keys() - loaded_before - request["code"].keys()):
            if not module.startswith("ngbuild."):
                print(f"warning: no import statement names {module}, so changes to it go unseen")
    return reply
