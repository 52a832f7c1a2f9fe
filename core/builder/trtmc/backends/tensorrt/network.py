"""A model as TensorRT parsed it, and the section `<graph>.network` that describes it."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from trtmc.backends.tensorrt.model import Model
from trtmc.backends.tensorrt.product import Product
from trtmc.backends.tensorrt.profiles import Profile
from trtmc.errors import Error

NETWORK_FORMAT = 1

_DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "INT32": "int32",
    "UINT8": "uint8",
}


@cache
def _logger(api: Any) -> Any:
    """TensorRT keeps a process's first logger for good. Its errors become our messages."""

    def log(self: Any, severity: Any, message: str) -> None:
        if severity in (api.ILogger.INTERNAL_ERROR, api.ILogger.ERROR):
            self.errors.append(message.strip())

    return type("Logger", (api.ILogger,), {"log": log, "errors": []})()


def _explain(error: Any) -> str:
    """On one line, less the parser's own heading and its complaint that there is no GPU."""
    noise = ("Invalid Node - ", "catchCudaError")
    lines = [line for line in error.desc().splitlines() if not any(n in line for n in noise)]
    node = f"node {error.node_name()} ({error.node_operator()}): " if error.node_name() else ""
    return node + " ".join(" ".join(lines or [error.desc()]).split())


class Network:
    """Owns all that TensorRT borrows until the engine is built, the weights included."""

    def __init__(self, product: Product, model: Model, sm: int, profiles: Sequence[Profile]):
        api = product.api
        self.product, self.model, self.sm = product, model, sm
        self._logger = _logger(api)
        self._logger.errors.clear()
        try:
            self.builder = api.Builder(self._logger)
        except (TypeError, RuntimeError) as error:  # the bindings' way of giving null
            raise self.failure("start", "check the NVIDIA driver with `trtmc doctor`") from error
        strongly_typed = 1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        self.definition = self.builder.create_network(strongly_typed)
        self._parser = api.OnnxParser(self.definition, self._logger)
        self._parse()
        self._inputs = [self.definition.get_input(i) for i in range(self.definition.num_inputs)]
        self._outputs = [self.definition.get_output(i) for i in range(self.definition.num_outputs)]
        self._check_caches()
        self._allow_any_attention()
        self.profiles = {profile.name: self._profile(profile) for profile in profiles}

    def describe(self) -> dict[str, Any]:
        def port(tensor: Any) -> dict[str, Any]:
            dtype = _DTYPES.get(tensor.dtype.name, tensor.dtype.name)
            return {"name": tensor.name, "dtype": dtype, "shape": list(tensor.shape)}

        def shapes(profile: Any) -> dict[str, list[list[int]]]:
            return {t.name: [list(s) for s in profile.get_shape(t.name)] for t in self._inputs}

        return {
            "format": NETWORK_FORMAT,
            "product": self.product.title,
            "version": self.product.version,
            "sm": self.sm,
            "inputs": [port(tensor) for tensor in self._inputs],
            "outputs": [port(tensor) for tensor in self._outputs],
            "profiles": [{"name": name, "shapes": shapes(p)} for name, p in self.profiles.items()],
        }

    def failure(self, action: str, remedy: str, reasons: Sequence[str] = ()) -> Error:
        # Without a GPU, the builder logs errors that it recovers from: the last one is the cause.
        reason = next(iter([*reasons, *self._logger.errors[-1:]]), "it gave no reason")
        return Error(
            f"{self.product.title} {self.product.version} cannot {action}: {reason}; {remedy}"
        )

    def _parse(self) -> None:
        parser, proto = self._parser, self.model.proto
        parsed = parser.load_model_proto(proto.SerializeToString())
        for tensor in proto.graph.initializer:
            if place := {entry.key: entry.value for entry in tensor.external_data}:
                address = self.model.weights.ctypes.data + int(place["offset"])
                parsed = parsed and parser.load_initializer(
                    tensor.name, address, int(place["length"])
                )
        if not (parsed and parser.parse_model_proto()):
            reasons = [_explain(parser.get_error(index)) for index in range(parser.num_errors)]
            raise self.failure("read the graph", "upgrade it, or use another backend", reasons)

    def _layers(self, kind: str) -> list[Any]:
        layers = map(self.definition.get_layer, range(self.definition.num_layers))
        return [layer for layer in layers if layer.type.name == kind]

    def _allow_any_attention(self) -> None:
        """Where it has no fused kernel, as for fp32 and odd widths, TensorRT may use plain ones."""
        for layer in self._layers("ATTENTION_INPUT"):
            layer.__class__ = self.product.api.IAttentionInputLayer  # the bindings' downcast
            layer.attention.decomposable = True

    def _check_caches(self) -> None:
        """Any other lowering would copy each cache at each step, and must not share its memory."""
        in_place = {layer.get_output(0).name for layer in self._layers("KV_CACHE_UPDATE")}
        for node in self.model.proto.graph.node:
            if node.op_type == "TensorScatter" and node.output[0] not in in_place:
                reason = f"node {node.name} did not become a KVCacheUpdate layer"
                raise self.failure("update the cache in place", "upgrade it", [reason])

    def _profile(self, profile: Profile) -> Any:
        result = self.builder.create_optimization_profile()
        for value in self.model.proto.graph.input:
            sizes = [
                (1, *profile.axes[axis.dim_param]) if axis.dim_param else (axis.dim_value,) * 3
                for axis in value.type.tensor_type.shape.dim
            ]
            result.set_shape(value.name, *zip(*sizes, strict=True))
        return result
