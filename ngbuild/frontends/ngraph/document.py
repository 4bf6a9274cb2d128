"""Read the JSON text, and the typed fields of its objects."""

import gzip
import json
import reprlib
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ngbuild.errors import GraphError, ModelError
from ngbuild.frontends.ngraph.limits import MAX_ELEMENTS, MAX_RANK, MAX_TEXT_BYTES, require_modest
from ngbuild.ir import DType, Shape, TensorType
from ngbuild.ir.op import require

_ELEMENT_TYPES = {
    "float": DType.F32,
    "double": DType.F64,
    "char": DType.I8,  # the boolean type, but it may hold any byte
    **{f"int{dtype.bits}_t": dtype for dtype in DType if dtype.numpy.kind == "i"},
    **{f"uint{dtype.bits}_t": dtype for dtype in DType if dtype.numpy.kind == "u"},
}
_OTHER_FORMATS = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the graph: run `git lfs pull`",
    b"\xc7\x71": "it is a cpio archive: have nGraph serialise the graph as JSON instead",
}


def read_document(path: Path) -> Any:
    """Parse a JSON file, which may be compressed with gzip."""
    try:
        with path.open("rb") as file:
            compressed = file.peek(2).startswith(b"\x1f\x8b")
            text = (gzip.GzipFile(fileobj=file) if compressed else file).read(MAX_TEXT_BYTES + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ModelError(f"its gzip data is damaged or cut off ({error})") from None
    except OSError as error:
        raise ModelError(error.strerror) from None
    if len(text) > MAX_TEXT_BYTES:
        raise ModelError(f"its text is beyond the limit of {MAX_TEXT_BYTES >> 20} MiB")
    for start, problem in _OTHER_FORMATS.items():
        if text.startswith(start):
            raise ModelError(problem)
    try:
        return json.loads(text)
    except RecursionError:
        raise ModelError("its JSON is nested too deeply") from None
    except ValueError as error:
        raise ModelError(f"it is not valid JSON: {error}") from None


def _is_integer(value: Any) -> bool:
    return type(value) is int and abs(value) <= MAX_ELEMENTS


def _is_count(value: Any) -> bool:
    return _is_integer(value) and value >= 0


def _is_number(value: Any) -> bool:
    return type(value) is float or _is_integer(value)


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _list_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(test, value))


class Fields:
    """A JSON object. Each getter raises a `GraphError` that names a missing or wrong key."""

    def __init__(self, entries: Any) -> None:
        require(isinstance(entries, dict), f"expected an object, not {reprlib.repr(entries)}")
        self._entries = entries

    def __contains__(self, key: str) -> bool:
        return self._entries.get(key) is not None

    def _get(self, key: str, test: Callable[[Any], bool], expected: str) -> Any:
        if key not in self:
            raise GraphError(f"it has no {key!r}")
        value = self._entries[key]
        if not test(value):
            raise GraphError(f"{key!r} must be {expected}, not {reprlib.repr(value)}")
        return value

    def text(self, key: str) -> str:
        return str(self._get(key, _is_text, "a string"))

    def texts(self, key: str) -> list[str]:
        return list(self._get(key, _list_of(_is_text), "a list of strings"))

    def objects(self, key: str) -> list["Fields"]:
        return list(map(Fields, self._get(key, _list_of(lambda _: True), "a list")))

    def flag(self, key: str) -> bool:
        """False if absent."""
        return key in self and self._get(key, lambda value: type(value) is bool, "true or false")

    def number(self, key: str) -> float:
        return float(self._get(key, _is_number, "a number"))

    def count(self, key: str) -> int:
        return int(self._get(key, _is_count, f"an integer from 0 to the limit of {MAX_ELEMENTS:,}"))

    def counts(self, key: str, signed: bool = False) -> Shape:
        """One integer for each of some axes."""
        expected = f"a list of integers {'' if signed else 'from 0 '}up to the limit of "
        test = _list_of(_is_integer if signed else _is_count)
        values = self._get(key, test, f"{expected}{MAX_ELEMENTS:,}")
        require(len(values) <= MAX_RANK, f"{key!r} is beyond the limit of {MAX_RANK} axes")
        return tuple(values)

    def shape(self, key: str) -> Shape:
        require_modest(shape := self.counts(key))
        return shape

    def axes(self, key: str) -> Shape:
        return tuple(sorted(set(self.counts(key))))

    def element_type(self, key: str) -> DType:
        spelling = self._get(key, lambda value: isinstance(value, str | dict), "a type")
        name = spelling if isinstance(spelling, str) else Fields(spelling).text("c_type_string")
        require(name in _ELEMENT_TYPES, f"{reprlib.repr(name)} is not an element type")
        return _ELEMENT_TYPES[name]

    def tensor_type(self) -> TensorType:
        """A parameter's or constant's type, in the spelling of any age."""
        if "element_type" not in self and "value_type" in self:
            source = Fields(self._entries["value_type"])
        else:
            source = self
        return TensorType(source.element_type("element_type"), source.shape("shape"))
