"""What generated C is made of: the sources in native/, and literals."""

from collections.abc import Iterable
from pathlib import Path

NATIVE = Path(__file__).with_name("native")
ENTRY_PREFIX = "ngb_library_1_"  # a library's own symbol is this and 16 hex digits

_ESCAPES = {
    **{byte: f"\\{byte:03o}" for byte in range(256) if not 32 <= byte < 127},
    **{ord(character): "\\" + character for character in '"\\?'},  # ? starts a trigraph
}


def c_string(text: str) -> str:
    """A literal that holds any text as UTF-8, and nothing that a compiler could read as code."""
    data = text.encode(errors="backslashreplace")
    return '"' + data.decode("latin-1").translate(_ESCAPES) + '"'


def c_struct(*fields: object) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"


def c_array(items: Iterable[str], end: str = "{0}") -> str:
    """`end` also keeps the array from being empty, which C forbids."""
    return "{\n    " + ",\n    ".join([*items, end]) + "\n}"
