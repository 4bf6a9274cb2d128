"""The client's side of what is said to workers. The agent has the other."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from ngbuild.errors import NgbuildError
from ngbuild.tasks.action import Action
from ngbuild.tasks.claims import MismatchError, require_same
from ngbuild.tasks.cluster import Cluster
from ngbuild.tasks.cluster.identity import identity, identity_digest
from ngbuild.tasks.cluster.link import Link
from ngbuild.tasks.cluster.parcels import LIMIT, Parcel, short, whole
from ngbuild.tasks.cluster.roster import Member, Roster
from ngbuild.tasks.pool import MachineError, error_named
from ngbuild.tasks.store import Result, Store

_MOST_RESENDS = 2


class Courier:
    """Greets workers as they join, takes actions to them, and brings their outputs back."""

    def __init__(
        self, cluster: Cluster, roster: Roster, store: Store, on_print: Callable[[str], None]
    ) -> None:
        self._roster, self._store, self._on_print = roster, store, on_print
        self._sender = {"identity": identity_digest(), "build": os.urandom(8).hex()}
        self.traffic = Counter[str]()  # bytes `sent` and `received`
        self._lock = threading.Lock()
        self._link = Link(cluster, self._greet_newcomers, roster.end)
        self._link.open()

    def close(self) -> None:
        self._link.close()

    def run(
        self, member: Member, action: Action, claims: str, sizes: Mapping[str, int]
    ) -> tuple[Result | NgbuildError, float]:
        """Return what came of an action, and its seconds there. `sizes` are those of its blobs.

        A fault of the worker's, rather than of the action's, is raised.
        """
        transfer, blobs = os.urandom(8).hex(), list(sizes)
        position = {digest: index for index, digest in enumerate(blobs)}
        shared = {"transfer": transfer, "blobs": blobs}
        request = {
            "do": "run",
            "function": action.function,
            "inputs": {name: position[digest] for name, digest in action.inputs.items()},
            "options": action.options,
            "claims": claims,
        }
        label = action.function.rpartition(".")[2].partition(":")[0]
        for _ in range(1 + _MOST_RESENDS):
            if sum(sizes[digest] for digest in member.lacks(blobs)) > LIMIT:
                self._upload(member, shared)
            parcel = self._parcel(shared | request)
            parcel.load_from(self._store, whole(member.lacks(blobs)))
            reply = self._ask(member, label, parcel)
            member.has.update(map(short, blobs))
            if "lacks" not in reply.header:
                break
            member.has.difference_update(map(short, reply.header["lacks"]))
        else:
            raise MachineError("it keeps losing the files that it is sent")
        header = reply.header
        if header["printed"]:
            self._on_print(header["printed"])
        if "error" in header:
            return error_named(header["error"], header["message"]), header["seconds"]
        self._download(member, reply, transfer)
        if not all(map(self._store.find, header["outputs"].values())):
            raise MachineError("it did not send all of its outputs")
        member.has.update(map(short, header["outputs"].values()))
        return Result(header["outputs"], header["facts"]), header["seconds"]

    def _upload(self, member: Member, shared: Mapping[str, Any]) -> None:
        with member.sending:  # another task may be sending the same blobs
            rest = whole(member.lacks(shared["blobs"]))
            while rest:
                parcel = self._parcel({"do": "keep", **shared})
                rest = parcel.load_from(self._store, rest)
                self._ask(member, "transfer", parcel)
            member.has.update(map(short, shared["blobs"]))

    def _download(self, member: Member, reply: Parcel, transfer: str) -> None:
        while True:
            reply.unload_into(self._store, transfer)
            rest = [(d, at) for d, at in reply.header["rest"] if at or not self._store.find(d)]
            if not rest:
                return
            request = {"do": "send", "rest": rest, "blobs": [digest for digest, _ in rest]}
            reply = self._ask(member, "transfer", self._parcel(request))

    def _greet_newcomers(self, workers: Mapping[str, int]) -> None:
        for member in self._roster.update(workers):
            answer = self._send(member, "greet", self._parcel({"do": "greet"}))
            answer.add_done_callback(partial(self._judge, member))

    def _judge(self, member: Member, answer: Future[bytes]) -> None:
        try:
            header = self._read(member, answer).header
            self._roster.admit(member, header["cap"], header["has"])
        except NgbuildError as error:
            self._roster.refuse(member, str(error))

    def _parcel(self, header: Mapping[str, Any]) -> Parcel:
        return Parcel({**self._sender, **header})

    def _ask(self, member: Member, label: str, parcel: Parcel) -> Parcel:
        return self._read(member, self._send(member, label, parcel))

    def _send(self, member: Member, label: str, parcel: Parcel) -> Future[bytes]:
        message = parcel.dump()
        with self._lock:
            self.traffic["sent"] += len(message)
        return self._link.ask(member.address, label, message)

    def _read(self, member: Member, answer: Future[bytes]) -> Parcel:
        try:
            message = answer.result()
            with self._lock:
                self.traffic["received"] += len(message)
            reply = Parcel.load(message)
            if "identity" in reply.header:  # which any task may hear from a worker that restarted
                require_same(reply.header["identity"], identity())
        except MismatchError as error:
            self._roster.refuse(member, str(error))
            raise MachineError(str(error)) from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise MachineError("its answer cannot be read") from None
        if reply.header.get("error") in (MachineError.__name__, MismatchError.__name__):
            raise error_named(reply.header["error"], reply.header["message"])
        return reply
