"""The JSON files that backends keep in an artifact, each with the version of its format."""

import json
from typing import Any

from ngbuild.errors import ArtifactError


def parse_versioned(data: bytes, known: int, where: str) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(data)
    if (version := document["format"]) != known:
        remedy = "upgrade ngbuild" if version > known else "build it again"
        raise ArtifactError(f"{where} has format {version}, not {known}: {remedy}")
    return document
