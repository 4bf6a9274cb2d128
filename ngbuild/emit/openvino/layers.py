"""OpenVINO's layers, and the few that every conversion needs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from numpy.typing import ArrayLike

from ngbuild.ir import DType, Shape, TensorType, Value, build

_serials = count()


@dataclass(frozen=True, eq=False)
class Layer:
    """`kind` is a name and the opset that defined it, as in "Gather-8"."""

    kind: str
    inputs: tuple[Port, ...]
    types: tuple[TensorType, ...]
    attrs: Mapping[str, object] = field(default_factory=dict)
    static: Value | None = None  # of a Const: how the weights program computes it
    body: Body | None = None  # of a Loop
    serial: int = field(default_factory=_serials.__next__)  # above those of its inputs

    @property
    def ports(self) -> list[Port]:
        return [Port(self, index) for index in range(len(self.types))]


@dataclass(frozen=True)
class Port:
    """One output of a layer."""

    layer: Layer
    index: int = 0

    @property
    def type(self) -> TensorType:
        return self.layer.types[self.index]

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def static(self) -> Value | None:
        return self.layer.static


@dataclass(frozen=True)
class Network:
    parameters: Sequence[Port]
    results: Sequence[Port]


@dataclass(frozen=True)
class Body(Network):
    """One step of a loop. Its first parameter counts turns, and its first result says to go on.

    They come first, as OpenVINO loses track of them when it removes one before them.
    """

    carries: int  # so many of the other results are passed back; the rest are stacked


def layer(kind: str, inputs: Iterable[Port], type: TensorType, **attrs: object) -> Port:
    return Port(Layer(kind, tuple(inputs), (type,), attrs))


def parameter(type: TensorType) -> Port:
    return layer("Parameter-1", (), type)


def stored(static: Value) -> Port:
    """A value that depends on no input. It takes room in the weights file only if it is used."""
    return Port(Layer("Const-1", (), (static.type,), static=static))


def integers(values: ArrayLike) -> Port:
    return stored(build.constant(values, DType.I32))


def reshape(x: Port, shape: Iterable[int]) -> Port:
    shape = tuple(shape)
    if x.static:
        return stored(build.reshape(x.static, shape))
    if x.layer.kind == "Reshape-1":
        x = x.layer.inputs[0]
    if shape == x.shape:
        return x
    return layer("Reshape-1", [x, integers(shape)], x.type.with_shape(shape), special_zero=False)


def transpose(x: Port, perm: Sequence[int]) -> Port:
    shape = [x.shape[axis] for axis in perm]
    moved = [axis for axis in perm if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    if not x.static:
        return layer("Transpose-1", [x, integers(perm)], x.type.with_shape(shape))
    if x.static.op != "transpose":
        return stored(build.transpose(x.static, perm))
    # Cancelling them lets a tied embedding be stored once.
    inner = x.static.node
    return transpose(stored(inner.operands[0]), [inner["perm"][axis] for axis in perm])


def broadcast(x: Port, shape: Iterable[int]) -> Port:
    type = x.type.with_shape(tuple(shape))
    if type == x.type:
        return x
    return layer("Broadcast-3", [x, integers(type.shape)], type, mode="numpy")
