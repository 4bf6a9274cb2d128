"""What keeps the start of a build short."""

from dataclasses import field, replace

from ngbuild.records import frozen


def test_a_record_compares_and_shows_itself_as_a_dataclass_would():
    @frozen
    class Login:
        user: str
        password: str = field(repr=False)
        tries: int = field(default=0, compare=False)

    login = Login("me", "secret")
    assert len({login, replace(login, tries=1), replace(login, password="")}) == 2
    assert login != ("me", "secret")
    assert repr(login).endswith("Login(user='me', tries=0)")


def test_a_build_with_nothing_to_do_loads_nothing_slow(built):
    script = "import sys; from ngbuild.cli import main; main(); print(*sys.modules)"
    output = built.process("build", program=("-c", script)).output
    assert output.startswith("0 ran")
    assert not {"doit", "numpy", "ngbuild.dims", "ngbuild.runtime.manifest"} & {*output.split()}


def test_the_first_worker_loads_what_is_announced_and_then_answers(built):
    script = """
import os
from ngbuild.engine import pool
os.environ["PYTHONVERBOSE"] = "1"
for module in "wave", "no.such.module", "sched":
    pool.warm(module)
(worker,) = pool._idle
request = {"function": "no:Work", "code": {}, "inputs": {}, "options": {}, "places": {}}
reply, printed = worker.ask({**request, "store": ["."], "claims": None})
print(reply["error"], printed)
"""
    output = built.process(program=("-c", script)).output
    assert (
        output.startswith("BuildError") and "import 'wave'" in output and "import 'sched'" in output
    )
