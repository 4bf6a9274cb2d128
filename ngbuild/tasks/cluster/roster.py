"""Which workers may be given tasks, what each has, and who gets the next one."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto

from ngbuild.errors import BuildError
from ngbuild.tasks.cluster import Cluster
from ngbuild.tasks.cluster.parcels import short

_DEPTH = 2  # tasks for each thread: one that runs, and one on its way
_MOST_STRIKES = 3
_MOST_NOTICES = 10  # a hundred workers from one image have one fault
_PAUSE_UNMENTIONED = 2  # seconds


class Standing(Enum):
    NEW = auto()
    ADMITTED = auto()
    REFUSED = auto()


@dataclass(eq=False)
class Member:
    address: str
    threads: int
    standing: Standing = Standing.NEW
    cap: int = 0  # of its store, in bytes
    busy: int = 0
    strikes: int = 0  # tasks in a row that failed there, and not elsewhere
    has: set[str] = field(default_factory=set)  # short digests; it may have dropped some
    untrue: set[str] = field(default_factory=set)  # claims that do not hold there
    sending: threading.Lock = field(default_factory=threading.Lock)  # held for large blobs

    def lacks(self, digests: Iterable[str]) -> list[str]:
        return [digest for digest in digests if short(digest) not in self.has]


class Roster:
    def __init__(self, cluster: Cluster, say: Callable[[str], None]) -> None:
        self._cluster, self._say = cluster, say
        self._members: dict[str, Member] = {}
        self._wanting = 0  # tasks that have a turn, or wait for one
        self._running = 0
        self._room = 0
        self._empty_since: float | None = None  # when it last had no worker, or hope of one
        self._refusal = ""  # the latest
        self._notices: set[str] = set()
        self._end: str | None = None
        self.failure: str | None = None  # that end, once it has cost a task
        self._lock = threading.RLock()
        self._has_room = threading.Condition(self._lock)
        self._changed = threading.Condition(self._lock)

    # What happens to the cluster

    def update(self, workers: Mapping[str, int]) -> list[Member]:
        """Take the scheduler's list of workers and their threads. Return those that are new."""
        with self._lock:
            for address in self._members.keys() - workers.keys():
                if self._members.pop(address).standing is Standing.ADMITTED and not self._end:
                    self.notify(f"the worker {address} was lost: others will do its tasks")
            new = [Member(a, threads) for a, threads in workers.items() if a not in self._members]
            self._members |= {member.address: member for member in new}
            self._take_stock()
            return new

    def admit(self, member: Member, cap: int, has: Iterable[str]) -> None:
        with self._lock:
            member.standing, member.cap, member.has = Standing.ADMITTED, cap, set(has)
            self._take_stock()

    def refuse(self, member: Member, reason: str) -> None:
        with self._lock:
            if self._members.get(member.address) is member:
                member.standing = Standing.REFUSED
                self._refusal = f"the worker {member.address} is refused: {reason}"
                self.notify(self._refusal)
                self._take_stock()

    def report(self, member: Member, fault: str) -> None:
        """Say that a task failed there, unless it is known that the worker is lost or refused."""
        with self._lock:
            if self._members.get(member.address) is member and member.standing is Standing.ADMITTED:
                self.notify(f"a task is tried again, as it failed on {member.address}: {fault}")

    def strike(self, member: Member, reason: str) -> None:
        with self._lock:
            member.strikes += 1
            if member.strikes == _MOST_STRIKES:
                self.refuse(member, f"its tasks keep failing ({reason})")

    def end(self, reason: str) -> None:
        """Fail whatever waits for a worker, now and from now on."""
        with self._lock:
            self._end = self._end or reason
            self._has_room.notify_all()
            self._changed.notify_all()

    def notify(self, text: str) -> None:
        with self._lock:
            if text not in self._notices and len(self._notices) <= _MOST_NOTICES:
                self._notices.add(text)
                is_last = len(self._notices) > _MOST_NOTICES
                self._say(f"warning: {'more about workers is not shown' if is_last else text}")

    def _take_stock(self) -> None:
        now, members = time.monotonic(), self._members.values()
        room = _DEPTH * sum(m.threads for m in members if m.standing is Standing.ADMITTED)
        self._has_room.notify(max(room - self._room, 0))
        self._room = room
        self._changed.notify_all()
        if not self._wanting or any(member.standing is not Standing.REFUSED for member in members):
            self._empty_since = None
            return
        self._empty_since = self._empty_since or now
        waited, patience = now - self._empty_since, self._cluster.patience
        scheduler = f"the scheduler at {self._cluster.address}"
        if waited >= patience:
            why = f"no usable worker in {patience:g} s: {self._refusal}"
            self.end(f"{scheduler} had {why if members else f'no workers for {patience:g} s'}")
        elif waited >= _PAUSE_UNMENTIONED and not self._end:
            self.notify(f"{scheduler} has no usable worker: waiting up to {patience:g} s for one")

    # What the build asks

    def check(self) -> None:
        if self._end:
            self.failure = self._end
            raise BuildError(self._end)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Wait until the cluster has room for one more task."""
        with self._lock:
            self._wanting += 1
            self._has_room.wait_for(lambda: self._end or self._running < self._room)
            self._running += 1
        try:
            self.check()
            yield
        finally:
            with self._lock:
                self._wanting -= 1
                self._running -= 1
                self._has_room.notify()

    @contextmanager
    def member_for(
        self, claims: str, sizes: Mapping[str, int], failed: Collection[Member]
    ) -> Iterator[Member | None]:
        """Lend the best worker for a task with these blobs, unless none of them can do it."""
        with self._lock:
            while not (able := self._able(claims, sum(sizes.values()), failed)):
                standings = {member.standing for member in self._members.values()}
                if Standing.ADMITTED in standings and Standing.NEW not in standings:
                    break
                self._changed.wait()
            member = _best(able, sizes) if able else None
            if member:
                member.busy += 1
        try:
            yield member
        finally:
            with self._lock:
                if member:
                    member.busy -= 1

    def _able(self, claims: str, size: int, failed: Collection[Member]) -> list[Member]:
        self.check()
        return [
            member
            for member in self._members.values()
            if member.standing is Standing.ADMITTED
            and claims not in member.untrue
            and 2 * size <= member.cap  # there must be room for outputs too
            and member not in failed
        ]


def _best(members: list[Member], sizes: Mapping[str, int]) -> Member:
    """Of those with the shortest queues, the one that lacks the fewest bytes."""
    shortest = min(member.busy // member.threads for member in members)
    return min(
        (member for member in members if member.busy // member.threads == shortest),
        key=lambda member: (sum(map(sizes.__getitem__, member.lacks(sizes))), member.busy),
    )
