"""The converters, by family. Importing this package fills the table."""

from ngbuild.frontends.onnx.converter import CONVERTERS
from ngbuild.frontends.onnx.ops import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    creation,
    indexing,
    norms,
    pooling,
    products,
    recurrent,
    reductions,
    shapes,
)

__all__ = ["CONVERTERS"]
