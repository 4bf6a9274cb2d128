"""The converters, by family. Importing this package fills the table."""

from ngbuild.frontends.onnx.converter import CONVERTERS
from ngbuild.frontends.onnx.ops import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    control,
    convolution,
    creation,
    einsum,
    indexing,
    microsoft,
    microsoft_attention,
    microsoft_quantised,
    norms,
    packed,
    padding,
    pooling,
    products,
    quantised,
    recurrent,
    reductions,
    resize,
    sampling,
    shapes,
    signal,
    text,
)

__all__ = ["CONVERTERS"]
