"""A pool that sends actions to a cluster's workers, and runs the rest here."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ngbuild.errors import BuildError, NgbuildError
from ngbuild.tasks.action import ACTIONS, Action
from ngbuild.tasks.claims import MismatchError, claims_of
from ngbuild.tasks.cluster import Cluster
from ngbuild.tasks.cluster.roster import Member, Roster
from ngbuild.tasks.pool import MachineError, Pool, Visit
from ngbuild.tasks.store import Result, Store, name_of

if TYPE_CHECKING:
    from ngbuild.tasks.cluster.courier import Courier

# These need this machine's devices, or do little more with their inputs than sending them would.
_STAYING = ("verify", "package", "weights", "compile_opencl", "link_gpu", "link_parts")
_MOST_FAULTS = 2  # workers on which an action may fail before this machine has the last word


def travels(action: Action) -> bool:
    name = action.function.partition(":")[0].removeprefix(f"{ACTIONS}.")
    is_checkable = bool(action.code.modules)
    return is_checkable and not action.places and name not in _STAYING


class ClusterPool(Pool):
    """It connects when an action first has to travel, so a build with none does not need Dask."""

    def __init__(
        self, store: Store, on_print: Callable[[str], None], cluster: Cluster, local_jobs: int
    ) -> None:
        super().__init__(store, on_print)
        self._store, self._cluster = store, cluster
        self._roster = Roster(cluster, on_print)
        self._courier: Courier | None = None
        self._connecting = threading.Lock()
        self._claims: dict[str, str] = {}  # the digests of their blobs
        self._local_turns = threading.Semaphore(local_jobs)
        self._cores = threading.Semaphore(local_jobs)  # also for actions that had a turn elsewhere

    @contextmanager
    def turn(self, action: Action | None) -> Iterator[None]:
        if action and travels(action):
            self._connect()
            with self._roster.turn():
                yield
        else:
            with self._local_turns:
                if self._roster.failure:  # rather than import a thousand models first
                    raise BuildError(self._roster.failure)
                yield

    def run(self, action: Action, private: bool = False) -> Result:
        if private or not travels(action):
            return self._run_here(action, private)
        faults: dict[Member, str] = {}
        if (result := self._run_elsewhere(action, faults)) is None:
            self._roster.check()
            self._roster.notify("tasks that no worker can do are run on this machine")
            result = self._run_here(action)
        for member, reason in faults.items():  # it can be done, so the fault was theirs
            self._roster.strike(member, reason)
        return result

    def cancel(self) -> None:
        super().cancel()
        self._roster.end("the build was interrupted")
        with self._connecting:
            courier, self._courier = self._courier, None
        if courier:
            courier.close()
            if self.visits:
                self._on_print(self._account(courier))

    def _connect(self) -> Courier:
        with self._connecting:
            self._roster.check()
            if self._courier is None:
                from ngbuild.tasks.cluster.courier import Courier

                self._courier = Courier(self._cluster, self._roster, self._store, self._on_print)
            return self._courier

    def _run_here(self, action: Action, private: bool = False) -> Result:
        with self._cores:
            return super().run(action, private)

    def _run_elsewhere(self, action: Action, faults: dict[Member, str]) -> Result | None:
        """Return None if no worker can run it. Those that fail to are added to `faults`."""
        courier, claims = self._connect(), self._claims_of(action)
        blobs = (claims, *action.inputs.values())
        sizes = {digest: self._store.blob(digest).stat().st_size for digest in blobs}
        while len(faults) < _MOST_FAULTS:
            with self._roster.member_for(claims, sizes, faults) as member:
                if member is None:
                    break
                try:
                    result, seconds = courier.run(member, action, claims, sizes)
                except MismatchError as error:
                    member.untrue.add(claims)
                    refusal = f"the worker {member.address} is refused for some tasks: {error}"
                    self._roster.notify(refusal)
                    continue
                except MachineError as error:
                    faults[member] = str(error).partition("\n")[0]
                    self._roster.report(member, faults[member])
                    continue
            member.strikes = 0
            self.visits[action.key] = Visit(member.address, seconds)
            if isinstance(result, NgbuildError):
                raise result
            return result
        return None

    def _claims_of(self, action: Action) -> str:
        """Claims are long and most actions share theirs, so they travel as a blob."""
        claims = claims_of(action)
        name = name_of(action.code.digest, claims["modules"], claims["probes"])
        if name not in self._claims:
            self._claims[name] = self._store.put(json.dumps(claims, sort_keys=True).encode())
        return self._claims[name]

    def _account(self, courier: Courier) -> str:
        workers = len({visit.worker for visit in list(self.visits.values())})
        sent, received = (courier.traffic[way] / 1e6 for way in ("sent", "received"))
        return (
            f"cluster: {len(self.visits)} tasks ran on {workers} worker{'s' * (workers != 1)}; "
            f"{sent:.2f} MB sent, {received:.2f} MB received"
        )
