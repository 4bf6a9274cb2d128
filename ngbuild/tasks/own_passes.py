"""A pass of the user's own, whose key holds whatever it was seen to read."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ngbuild.engine import code
from ngbuild.engine.action import Action
from ngbuild.engine.reads import observe, read_of
from ngbuild.engine.step import Site, Step
from ngbuild.engine.store import Result, name_of


class OwnPass(Step):
    """A note lists the reads of its last run in this project, beyond the modules that it imports.

    A wrong list can only cost a miss, as a result is recorded under the reads that made it.
    The files and folders that are `declared` count as read, however it gets at them.
    """

    def __init__(self, *arguments: Any, declared: Sequence[Path] = (), **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._declared = declared
        code.forget()  # the user may have edited theirs since this process last built

    def identify(self, site: Site) -> Action:
        plain = self._plain()
        noted = site.store.use("notes", _note(plain)) or ()
        return self._with(plain, self._observed(site, [*noted, *self._declared_reads()]))

    def execute(self, site: Site, action: Action) -> Result:
        site.store.gather(self._plain().inputs.values())
        declared = self._observed(site, self._declared_reads())
        made = site.pool.run(plain := self._plain(), private=True)
        reads, result = declared | made.facts["reads"], Result(made.outputs)
        self.action = self._with(plain, reads)
        site.store.note("notes", _note(plain), sorted(reads))
        if reads == self._observed(site, reads):  # or else a file changed while it was read
            site.store.remember(self.action.key, result)
        return result

    def _plain(self) -> Action:
        assert self.describe
        return self.describe()

    def _declared_reads(self) -> list[str]:
        project = Path(self._plain().places["project"])
        paths = (x for path in self._declared for x in (path, *sorted(path.rglob("*"))))
        return [read_of("file", path, project) for path in paths if not path.is_dir()]

    def _observed(self, site: Site, reads: Iterable[str]) -> dict[str, str]:
        project = Path(self._plain().places["project"])
        return {read: observe(read, project, site.store.fingerprint) for read in reads}

    @staticmethod
    def _with(plain: Action, reads: Mapping[str, str]) -> Action:
        labels = {read: read.partition(":")[2] for read in reads}
        return replace(plain, inputs={**plain.inputs, **reads}, labels={**plain.labels, **labels})


def _note(plain: Action) -> str:
    """Paths in the user's code may start from either folder."""
    return name_of("reads", plain.key, plain.places["project"], os.getcwd())
