"""What a package needs to add a backend. docs/backends.md says how."""

from ngbuild.runtime.plugin import Contents
from ngbuild.tasks.backends import Backend

__all__ = ["Backend", "Contents"]
