"""How each op of a legal graph becomes layers. Importing this package fills the table."""

from ngbuild.emit.openvino.ops import elementwise, loops, movement, products, reductions

__all__ = ["elementwise", "loops", "movement", "products", "reductions"]
