"""The graph's element-wise ops, written in the loop IR. No library is ever called.

docs/numbers.md lists how accurate each function is.
"""

from ngbuild.emit.maths.exponential import exp_nonpositive
from ngbuild.emit.maths.table import across_lanes, elementwise

__all__ = ["across_lanes", "elementwise", "exp_nonpositive"]
