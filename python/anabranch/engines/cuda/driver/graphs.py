"""CUDA graphs: capturing into one, adding conditional nodes, and replaying it."""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from anabranch.codegen.cuda.launch import Call
from anabranch.engines.cuda.driver.device import Device, Stream
from anabranch.engines.cuda.driver.libraries import (
    call_driver,
    checked,
    driver_function,
    failure,
    ours,
    package,
)
from anabranch.errors import Error

Handles = tuple[int, ...]
"""Nodes of a graph."""

_NESTABLE = {f"CU_GRAPH_NODE_TYPE_{it}" for it in ("KERNEL", "MEMCPY", "MEMSET", "EMPTY", "GRAPH")}
"""What both a child graph and the body of a conditional node may hold."""


def _bindings() -> Any:
    return package("cuda.bindings.driver")


def _nodes(handles: Handles) -> list[Any]:
    return [_bindings().CUgraphNode(handle) for handle in handles]


def _dependencies(handles: Handles) -> tuple[Any, ...]:
    """As arguments. CUDA 13 put the data of the edges between the nodes and their number."""
    edges = (None,) if _bindings().CUDA_VERSION >= 13_000 else ()
    return _nodes(handles) or None, *edges, len(handles)


def _destroy_with(owner: object, function: str, handle: Any) -> Callable[[], object]:
    """Gives a way to call it off."""
    finalizer = weakref.finalize(owner, driver_function(function), handle)
    # At exit the driver frees everything itself, and may have gone already.
    finalizer.atexit = False
    return finalizer.detach


class Graph:
    """It comes into being with its capture, unless it is the body of a conditional node."""

    def __init__(self, device: Device, body: tuple["Graph", int] | None = None) -> None:
        """A body is given with the graph around it, which owns it."""
        self.device, self._owner = device, body and body[0]
        self.handle = body and _bindings().CUgraph(body[1])
        self._abandon: Callable[[], object] | None = None

    def condition(self) -> int:
        """The handle by which a kernel opens or shuts a conditional node of this graph."""
        [context] = call_driver("cuCtxGetCurrent")
        return int(call_driver("cuGraphConditionalHandleCreate", self.handle, context, 0, 0)[0])

    def add_conditional(self, condition: int, loops: bool, after: Handles) -> tuple[int, "Graph"]:
        """The node, and its empty body."""
        bindings = _bindings()
        kinds, fields = bindings.CUgraphConditionalNodeType, bindings.CUgraphNodeParams()
        fields.type = bindings.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        node = fields.conditional
        node.handle = bindings.CUgraphConditionalHandle(condition)
        node.type = kinds.CU_GRAPH_COND_TYPE_WHILE if loops else kinds.CU_GRAPH_COND_TYPE_IF
        [node.ctx] = call_driver("cuCtxGetCurrent")
        # From here until the node is added, reading `phGraph_out` crashes, and so does `repr`.
        node.size = 1
        [added] = call_driver("cuGraphAddNode", self.handle, *_dependencies(after), fields)
        return int(added), Graph(self.device, (self, int(node.phGraph_out[0])))

    def add_child(self, child: "Graph", after: Handles) -> int:
        arguments = self.handle, _nodes(after) or None, len(after), child.handle
        return int(call_driver("cuGraphAddChildGraphNode", *arguments)[0])

    def why_not_a_child(self) -> str | None:
        _, count = call_driver("cuGraphGetNodes", self.handle, 0)
        if not count:
            return "it puts no work on the current stream"
        nodes, _ = call_driver("cuGraphGetNodes", self.handle, count)
        kinds = {call_driver("cuGraphNodeGetType", node)[0].name for node in nodes} - _NESTABLE
        return f"it makes a node of the kind {min(kinds)}" if kinds else None

    @contextmanager
    def capture(self) -> Iterator["Capture"]:
        """Adds to this graph what is put on the capture's stream."""
        with self.device.capturing:
            stream = self.device.capture_stream
            # In the other modes, an allocation or a synchronisation elsewhere would fail.
            mode = _bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            if self._owner is None:
                call_driver("cuStreamBeginCapture", stream.ptr, mode)
            else:
                call_driver(
                    "cuStreamBeginCaptureToGraph", stream.ptr, self.handle, None, None, 0, mode
                )
            try:
                self.handle = call_driver("cuStreamGetCaptureInfo", stream.ptr)[2]
                yield Capture(stream)
            except BaseException:
                # Ending a spoilt capture fails too, and would hide the cause.
                with suppress(Error):
                    self._end_capture(stream)
                raise
            self._end_capture(stream)

    def _end_capture(self, stream: Stream) -> None:
        try:
            call_driver("cuStreamEndCapture", stream.ptr)
        except Error:
            # The driver has freed the graph, and would crash on destroying the one around it.
            root = self
            while root._owner is not None:
                root = root._owner
            if root._abandon is not None:
                root._abandon()
            raise
        if self._owner is None:
            self._abandon = _destroy_with(self, "cuGraphDestroy", self.handle)


class Capture:
    """A graph keeps only the edges of streams and events. So one stream stands for all of them,
    and is told before each piece of work which nodes that follows.
    """

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    def follow(self, nodes: Handles) -> None:
        flag = (
            _bindings().CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        )
        arguments = self.stream.ptr, *_dependencies(nodes), int(flag)
        call_driver("cuStreamUpdateCaptureDependencies", *arguments)

    def last_nodes(self) -> Handles:
        state, _, _, nodes, *_ = call_driver("cuStreamGetCaptureInfo", self.stream.ptr)
        if state != _bindings().CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE:
            raise failure(f"a capture ended with {state.name}")
        return tuple(map(int, nodes))


class Executable:
    """An instantiated graph. Its launches run one after another, on whichever streams."""

    def __init__(self, graph: Graph) -> None:
        # An update names its node by the handle in the graph, which therefore has to stay.
        self._graph, self._runtime = graph, graph.device.runtime
        [self._handle] = call_driver("cuGraphInstantiate", graph.handle, 0)
        _destroy_with(self, "cuGraphExecDestroy", self._handle)
        self._address = int(self._handle)

    @checked
    def upload(self, stream: Stream) -> None:
        """Take now the device memory that the first launch would."""
        self._runtime.graphUpload(self._address, stream.ptr)

    def launch(self, stream: Stream) -> None:
        try:
            self._runtime.graphLaunch(self._address, stream.ptr)
        except RuntimeError as cause:
            raise ours(cause) from cause

    def arguments(self, node: int, call: Call, table: int) -> "Arguments":
        return Arguments(self._graph.device, self._handle, node, call, table)


class Arguments:
    """Those of one kernel node. A change leaves alone the launches that are already queued."""

    def __init__(self, device: Device, executable: Any, node: int, call: Call, table: int) -> None:
        self._runtime, self._ordinal = device.runtime, device.ordinal
        self._values = ctypes.c_uint64(table), ctypes.c_uint64(0)
        self._words = ctypes.create_string_buffer(call.words, len(call.words))
        self._pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, (*self._values, self._words)))
        fields = _bindings().CUDA_KERNEL_NODE_PARAMS()
        fields.func = _bindings().CUfunction(device.function(call).ptr)
        fields.gridDimX, fields.gridDimY, fields.gridDimZ = (*call.grid, 1, 1)[:3]
        fields.blockDimX, fields.blockDimY, fields.blockDimZ = (*call.block, 1, 1)[:3]
        fields.kernelParams = ctypes.addressof(self._pointers)
        self._update = driver_function("cuGraphExecKernelNodeSetParams")
        self._operands = executable, *_nodes((node,)), fields

    def set_words(self, words: bytes) -> None:
        """Replace as many of the first bytes."""
        self._words.raw = words
        try:
            # This may be the thread's first call, and then it has no context yet.
            self._runtime.setDevice(self._ordinal)
        except RuntimeError as cause:
            raise ours(cause) from cause
        self._update(*self._operands)
