"""A model described once, in ONNX operators, for every backend."""

from trtmc.graph import ops
from trtmc.graph.graph import Graph, Node, Tensor
from trtmc.graph.rope import Rope, RopeConfig
from trtmc.graph.steps import DecoderStep, EncoderStep

__all__ = ["DecoderStep", "EncoderStep", "Graph", "Node", "Rope", "RopeConfig", "Tensor", "ops"]
