"""An artifact of the target `openvino`: networks in OpenVINO's format, and checks around them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ngbuild.errors import InputError
from ngbuild.runtime.arrays import Array
from ngbuild.runtime.artifact import Artifact
from ngbuild.runtime.model import Model, TensorSpec
from ngbuild.runtime.openvino.calls import Call, Calls, Check, Place
from ngbuild.runtime.openvino.engine import Engine, Process, device_named, translating

_LIMITS = {
    "width": "holds integers in 31 bits and a sign",
    "float": "computes this op in float32, which is exact for integers below 2^24",
}
_least, _greatest = np.minimum.reduce, np.maximum.reduce  # quicker to call than the methods


class _Network:
    def __init__(self, call: Call, text: bytes) -> None:
        self.call, self.text = call, text
        self.checks = {
            kind: [check for check in call.checks if check.place.kind == kind]
            for kind in ("weights", "input", "result")
        }
        self.runs = any(
            x.kind == "result" for x in (*call.outputs, *(c.place for c in call.checks))
        )
        self.engine: Engine | None = None


class OpenVinoModel(Model):
    """The first variant is compiled at once, and any other network when a call first needs it."""

    _has_devices = True

    def __init__(self, artifact: Artifact) -> None:
        super().__init__(artifact)
        calls = Calls.parse(artifact.read("calls"), str(artifact.path("calls")))
        if [len(v[0].outputs) for v in calls.variants] != [len(v.outputs) for v in self.variants]:
            raise artifact.mismatch("calls")
        self._weights = np.frombuffer(artifact.map("weights"), np.uint8)
        self._settings = device_named(artifact.device), calls.compute, artifact.threads
        self._networks = [
            [_Network(call, artifact.read(call.network)) for call in variant]
            for variant in calls.variants
        ]
        for networks in self._networks:
            self._check_weights(networks)
        if (first := self._networks[0][0]).runs:
            self.threads = self._compile(first).threads

    def _check_weights(self, networks: list[_Network]) -> None:
        """Drop a network that the weights do not suit, and keep only the checks that fail."""
        for network in list(networks):
            checks = network.checks["weights"]
            checks[:] = [x for x in checks if not _holds(x, self._find(x.place, (), ()))]
            if any(check.fault == "special" for check in checks):
                networks.remove(network)

    def _compile(self, network: _Network) -> Engine:
        with Process.lock, translating(f"compile this model for {self._settings[0]}"):
            network.engine = network.engine or Engine(network.text, self._weights, *self._settings)
        return network.engine

    def _execute(self, variant: int, inputs: Sequence[Array]) -> list[Array]:
        Process.refuse_after_fork()
        network = next(x for x in self._networks[variant] if self._admits(x, inputs))
        specs = self.variants[variant].outputs
        if not network.runs:
            return self._outputs(network, specs, inputs, ())
        engine = network.engine or self._compile(network)
        request = engine.take()
        try:
            for parameter, position in zip(request.parameters, network.call.inputs, strict=True):
                parameter[...] = inputs[position]
            with translating("run this model"):
                request.handle.infer(share_outputs=True)
            return self._outputs(network, specs, inputs, request.results)
        finally:
            engine.idle.append(request)

    def _admits(self, network: _Network, inputs: Sequence[Array]) -> bool:
        for check in network.checks["input"] + network.checks["weights"]:
            if not _holds(check, array := self._find(check.place, inputs, ())):
                if check.fault == "special":
                    return False
                raise self._error(check, array)
        return True

    def _outputs(
        self,
        network: _Network,
        specs: Sequence[TensorSpec],
        inputs: Sequence[Array],
        results: Sequence[Array],
    ) -> list[Array]:
        for check in network.checks["result"]:
            if not _holds(check, results[check.place.position]):
                raise self._error(check, results[check.place.position])
        return [
            self._find(place, inputs, results).reshape(spec.shape).astype(spec.dtype)
            for place, spec in zip(network.call.outputs, specs, strict=True)
        ]

    def _find(self, place: Place, inputs: Sequence[Array], results: Sequence[Array]) -> Array:
        if place.kind == "weights":
            return np.frombuffer(self._weights, place.dtype, place.size, place.position)
        if place.kind == "empty":
            return np.empty(0)
        return (results if place.kind == "result" else inputs)[place.position]

    def _error(self, check: Check, array: Array) -> Exception:
        values: list[Any] = array.ravel().tolist()
        culprit = next(x for x in values if not check.low <= x <= check.high)
        if check.fault in ("index", "division"):
            return self._fault(
                check.fault == "division", culprit, int(check.high) + 1, check.origins
            )
        if check.place.kind == "input" and not check.origins:
            what = f"input {self._input_names[check.place.position]!r} holds {culprit}"
        else:
            nodes = "".join(f" of node {name!r}" for name in self._node_names(check.origins))
            what = f"an integer{nodes} is out of range"
        return InputError(
            f"{what}, and OpenVINO {_LIMITS[check.fault]}: build the model for cpu, or pin the "
            "nodes that need more to it"
        )


def _holds(check: Check, array: Array) -> bool:
    return bool(
        check.low <= _least(array, None).item() and _greatest(array, None).item() <= check.high
    )
