"""The graph that frameworks build."""

from anabranch.graph.graph import Graph
from anabranch.graph.layouts import LayoutConflict, Layouts
from anabranch.graph.node import Node, Port

__all__ = ["Graph", "LayoutConflict", "Layouts", "Node", "Port"]
