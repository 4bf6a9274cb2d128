"""The one place that imports OpenVINO, with its telemetry off."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from ngbuild.errors import ArtifactError

_CONVERTER = "openvino.tools.ovc"
_OPT_OUT = "OPENVINO_TELEMETRY_OPTOUT"
_importing = threading.Lock()


def import_openvino() -> ModuleType:
    """Import OpenVINO without its model converter, which is the part that reports to Intel.

    The converter does so as it is imported, and writes to the user's home. Not every release of
    its telemetry reads the opt-out variable, but OpenVINO does without a converter that is missing.
    """
    with _importing:
        is_first = "openvino" not in sys.modules
        try:
            with _without_converter(is_first):
                import openvino
        except ImportError as error:
            raise ArtifactError(
                f"OpenVINO cannot be imported ({error}): pip install 'ngbuild[openvino]'"
            ) from None
        if is_first:
            vars(openvino).setdefault("__getattr__", _converter_on_demand)
    module: ModuleType = openvino
    return module


@contextmanager
def _without_converter(is_first: bool) -> Iterator[None]:
    if not is_first:
        yield
        return
    before = os.environ.get(_OPT_OUT)
    os.environ[_OPT_OUT] = "1"
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[_CONVERTER], os.environ[_OPT_OUT]
        if before is not None:
            os.environ[_OPT_OUT] = before


def _converter_on_demand(name: str) -> Any:
    """A program that uses the converter itself still gets it, under its own telemetry settings."""
    if name not in ("convert_model", "tools"):
        raise AttributeError(f"module 'openvino' has no attribute {name!r}")
    converter = import_module(_CONVERTER)
    return sys.modules["openvino.tools"] if name == "tools" else converter.convert_model
