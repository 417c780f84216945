"""Tensors, primitives and their meaning."""

from edge.graph.builder import Builder
from edge.graph.expr import Expr
from edge.graph.ops import Graph, Node, Slide, State
from edge.graph.tensor import Array, Buffer, DType, Quant, Shape, Tensor, spelled

__all__ = [
    "Array", "Buffer", "Builder", "DType", "Expr", "Graph", "Node", "Quant", "Shape", "Slide", "State", "Tensor",
    "spelled",
]  # fmt: skip
