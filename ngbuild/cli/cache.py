"""Look after the store, which NGBUILD_CACHE names. All of these are safe while builds run.

  stats    show where it is, what it holds, and its cap (NGBUILD_CACHE_SIZE)
  verify   read everything, and remove what is damaged; exit 1 if anything was
  gc       remove the least recently used entries until it fits the cap
  clear    remove everything; artifacts do not need the store

examples:
  ngbuild cache stats
  ngbuild cache gc --max-size 2G
"""

import argparse
import json
import sys
from dataclasses import asdict

from ngbuild.cli.progress import aligned
from ngbuild.errors import BuildError
from ngbuild.tasks import upkeep
from ngbuild.tasks.store import Store, default_root, is_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("stats", "verify", "gc", "clear"))
    parser.add_argument("--max-size", metavar="SIZE", help="for gc: a size other than the cap")
    parser.add_argument("--json", action="store_true", help="for stats: print JSON")


def run(arguments: argparse.Namespace) -> int:
    store = Store([default_root()])
    cap = upkeep.parse_size(arguments.max_size) if arguments.max_size else upkeep.size_cap()
    if arguments.action == "verify":
        return _verify(store)
    if arguments.action == "stats":
        _stats(store, cap, arguments.json)
        return 0
    if not is_writable(store.root):
        raise BuildError(f"{store.root.parent} is read-only")
    with upkeep.exclusively(store, _waiting):
        before = upkeep.usage(store).bytes
        if arguments.action == "gc":
            upkeep.shrink(store, cap)
        else:
            upkeep.clear(store)
        after = upkeep.usage(store).bytes
    print(f"removed {_size(before - after)}, kept {_size(after)}")
    return 0


def _stats(store: Store, cap: int, as_json: bool) -> None:
    usage, folder = upkeep.usage(store), str(store.root.parent)
    if as_json:
        print(json.dumps({"folder": folder, **asdict(usage), "cap": cap}, indent=1))
    else:
        rows = {"folder": folder, "actions": usage.actions, "blobs": usage.blobs}
        rows["size"] = f"{_size(usage.bytes)} of {_size(cap)}"
        print(aligned([(name, str(value)) for name, value in rows.items()]))


def _verify(store: Store) -> int:
    if not (damaged := upkeep.damaged(store)):
        print("the store is sound")
        return 0
    for path in damaged:
        print(f"damaged: {path}")
    if is_writable(store.root):
        with upkeep.exclusively(store, _waiting):
            for path in upkeep.damaged(store):  # a build may have repaired some meanwhile
                path.unlink(missing_ok=True)
        print("these were removed, and will be built again when they are needed")
    return 1


def _waiting() -> None:
    print("waiting for running builds to finish", file=sys.stderr)


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} B"
