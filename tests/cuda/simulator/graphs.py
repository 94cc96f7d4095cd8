"""The functions of cuda.bindings for graphs, with the rules for capture and conditional nodes."""

import copy
import ctypes
import threading

from cuda.bindings import driver as bindings

from simulator import kernels, streams
from simulator.machine import Violation, Work, machine

IN_BODIES = {"KERNEL", "EMPTY", "MEMSET", "MEMCPY", "GRAPH", "CONDITIONAL"}
_UNDEFINED = 0xDEAD
_CONTEXT = 0xC0
_live = set()
"""Graphs and executables, until they are destroyed."""

DRIVER = {}


class _Refusal(Exception):
    pass


def _require(holds, status="INVALID_VALUE"):
    if not holds:
        raise _Refusal(status)


def _driver(name, results=0):
    """Like the real ones, each gives a status and then its results, which are None on failure."""

    def register(function):
        def call(*arguments):
            try:
                return bindings.CUresult.CUDA_SUCCESS, *(function(*arguments) or ())
            except _Refusal as refusal:
                return getattr(bindings.CUresult, f"CUDA_ERROR_{refusal}"), *[None] * results

        DRIVER[name] = call
        return function

    return register


class Node(Work):
    def __init__(self, kind, steps, after, body=None):
        super().__init__(steps, after)
        self.handle, self.kind, self.body = machine.register(self), kind, body


class Graph:
    def __init__(self, parent=None):
        self.handle, self.parent = machine.register(self), parent
        self.nodes, self.conditions, self.capture, self.executables = [], {}, None, 0
        # The driver lends out an array that holds the handle of a body.
        self.as_array = (ctypes.c_void_p * 1)(self.handle)

    def add(self, kind, steps, after, body=None):
        _require(len(set(after)) == len(after) and all(it.graph is self for it in after))
        self.nodes.append(node := Node(kind, steps, after, body))
        node.graph = self
        return node

    def family(self):
        yield self
        for node in self.nodes:
            yield from node.body.family() if node.body else ()


class Capture:
    def __init__(self, graph):
        self.graph, self.last, self.is_spoilt = graph, [], False
        self.thread = threading.get_ident()

    def add(self, kind, steps):
        if self.is_spoilt:
            streams.refuse("StreamCaptureInvalidated")
        self.last = [self.graph.add(kind, steps, self.last)]


class Executable:
    def __init__(self, graph):
        self.handle, self.graph, self.last = machine.register(self), graph, None
        self.works = _snapshot(graph)
        self.updates = {}

    def launch(self, stream):
        machine.counts["graph launches"] += 1
        # An update applies to later launches only.
        works = _replaced(self.works, self.updates) if self.updates else self.works
        self.last = stream.submit("GRAPH", lambda: machine.interleave(works), self.last)


def _snapshot(graph):
    """Later changes to a graph do not reach what was made of it."""
    return _replaced(graph.nodes, {it.handle: it.steps(it) for it in graph.nodes if it.body})


def _replaced(nodes, steps):
    copies = {node: copy.copy(node) for node in nodes}
    for node, twin in copies.items():
        twin.after = [copies[it] for it in node.after]
        twin.steps = steps.get(node.handle, node.steps)
    return list(copies.values())


def _conditional(condition, loops):
    def freeze(node):
        body = _snapshot(node.body)

        def steps():
            while True:
                # A value may or may not last, so each test has to have its own.
                value, condition.value = condition.value, _UNDEFINED
                if value == _UNDEFINED:
                    raise Violation("no kernel has set the condition of a conditional node")
                if value:
                    yield from machine.interleave(body)
                if not (value and loops):
                    return

        return steps

    return freeze


def _graph(handle):
    graph = root = machine.find(handle, Graph)
    while root.parent is not None:
        root = root.parent
    if root not in _live:
        raise Violation("a graph is used after it was destroyed")
    return graph


def find_executable(handle):
    if (executable := machine.find(handle, Executable)) not in _live:
        raise Violation("an executable graph is used after it was destroyed")
    return executable


def _nodes(nodes, count):
    assert all(type(it) is bindings.CUgraphNode for it in nodes or ())
    _require(count == len(nodes or ()))
    return [machine.find(it, Node) for it in nodes or ()]


def _without_edge_data(arguments):
    """The nodes, their number and the last argument, whichever version of the bindings it is."""
    if machine.settings.bindings_version >= 13_000:
        nodes, edges, count, last = arguments
        assert edges is None
    else:
        nodes, count, last = arguments
    return _nodes(nodes, count), last


def _capture(stream):
    _require((capture := streams.find(stream).capture) is not None, "ILLEGAL_STATE")
    return capture


def _require_context():
    _require(getattr(machine.thread, "has_context", False), "INVALID_CONTEXT")


@_driver("cuCtxGetCurrent")
def _current_context():
    return [
        bindings.CUcontext(
            _CONTEXT + machine.device if hasattr(machine.thread, "has_context") else 0
        )
    ]


@_driver("cuGraphDestroy")
def _destroy(handle):
    graph = _graph(handle)
    _require(graph.parent is None and graph.capture is None)
    _live.remove(graph)


@_driver("cuStreamBeginCapture")
def _begin_capture(stream, mode, graph=None):
    _require_context()
    _require(stream, "STREAM_CAPTURE_UNSUPPORTED")
    stream, graph = streams.find(stream), graph or Graph()
    _require(stream.capture is graph.capture is None, "ILLEGAL_STATE")
    stream.capture = graph.capture = Capture(graph)
    if graph.parent is None:
        _live.add(graph)


@_driver("cuStreamBeginCaptureToGraph")
def _begin_capture_to_graph(stream, handle, nodes, edges, count, mode):
    _require(machine.settings.driver_version >= 12_030, "NOT_SUPPORTED")
    _begin_capture(stream, mode, _graph(handle))
    streams.find(stream).capture.last = _nodes(nodes, count)


@_driver("cuStreamEndCapture", 1)
def _end_capture(stream):
    capture = _capture(stream)
    streams.find(stream).capture = capture.graph.capture = None
    if capture.is_spoilt:
        if capture.graph.parent is not None:
            raise Violation("the driver crashes after a spoilt capture of a conditional body")
        _live.remove(capture.graph)
        raise _Refusal("STREAM_CAPTURE_INVALIDATED")
    return [bindings.CUgraph(capture.graph.handle)]


@_driver("cuStreamGetCaptureInfo", 6)
def _capture_info(stream):
    capture, states = _capture(stream), bindings.CUstreamCaptureStatus
    state = getattr(
        states, f"CU_STREAM_CAPTURE_STATUS_{'INVALIDATED' if capture.is_spoilt else 'ACTIVE'}"
    )
    nodes = [bindings.CUgraphNode(it.handle) for it in capture.last]
    edges = [None] if machine.settings.bindings_version >= 13_000 else []
    return state, 1, bindings.CUgraph(capture.graph.handle), nodes, *edges, len(nodes)


@_driver("cuStreamUpdateCaptureDependencies")
def _update_dependencies(stream, *arguments):
    capture, (nodes, replaces) = _capture(stream), _without_edge_data(arguments)
    capture.last = nodes if replaces else capture.last + nodes


@_driver("cuGraphConditionalHandleCreate", 1)
def _create_condition(handle, context, default, flags):
    _require(machine.settings.driver_version >= 12_040, "NOT_SUPPORTED")
    _require(int(context) == _CONTEXT + machine.device, "INVALID_CONTEXT")
    assert not flags, "default values are not simulated"
    condition = ctypes.c_uint(_UNDEFINED)
    _graph(handle).conditions[ctypes.addressof(condition)] = condition
    return [bindings.CUgraphConditionalHandle(ctypes.addressof(condition))]


@_driver("cuGraphAddNode", 1)
def _add_conditional(handle, *arguments):
    graph, (after, fields) = _graph(handle), _without_edge_data(arguments)
    assert fields.type == bindings.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    node, body = fields.conditional, Graph(graph)
    _require(node.size == 1 and int(node.handle) in graph.conditions)
    _require(int(node.ctx) == _CONTEXT + machine.device, "INVALID_CONTEXT")
    loops = {"CU_GRAPH_COND_TYPE_IF": False, "CU_GRAPH_COND_TYPE_WHILE": True}[node.type.name]
    steps = _conditional(graph.conditions.pop(int(node.handle)), loops)
    added = graph.add("CONDITIONAL", steps, after, body)
    # `phGraph_out` follows the handle, the type and the size.
    ctypes.c_void_p.from_address(node.getPtr() + 16).value = ctypes.addressof(body.as_array)
    machine.counts["loop nodes" if loops else "branch nodes"] += 1
    return [bindings.CUgraphNode(added.handle)]


@_driver("cuGraphAddChildGraphNode", 1)
def _add_child(handle, nodes, count, child):
    graph, child = _graph(handle), _graph(child)
    _require(all(it.kind != "CONDITIONAL" for it in child.nodes), "NOT_SUPPORTED")
    works = _snapshot(child)
    node = graph.add("GRAPH", lambda: machine.interleave(works), _nodes(nodes, count))
    node.kinds = {it.kind for it in child.nodes}
    return [bindings.CUgraphNode(node.handle)]


@_driver("cuGraphGetNodes", 2)
def _get_nodes(handle, count):
    nodes = _graph(handle).nodes
    return [bindings.CUgraphNode(it.handle) for it in nodes[:count]], len(nodes)


@_driver("cuGraphNodeGetType", 1)
def _node_type(handle):
    return [
        getattr(bindings.CUgraphNodeType, f"CU_GRAPH_NODE_TYPE_{machine.find(handle, Node).kind}")
    ]


@_driver("cuGraphInstantiate", 1)
def _instantiate(handle, flags):
    _require_context()
    root, *bodies = family = list(_graph(handle).family())
    _require(root.parent is None and not any(it.capture or it.conditions for it in family))
    for node in (node for body in bodies for node in body.nodes):
        _require({node.kind, *getattr(node, "kinds", ())} <= IN_BODIES, "NOT_SUPPORTED")
    _require(not (bodies and root.executables), "NOT_SUPPORTED")
    root.executables += 1
    machine.counts["instantiations"] += 1
    _live.add(executable := Executable(root))
    machine.last_graph = root
    return [bindings.CUgraphExec(executable.handle)]


@_driver("cuGraphExecDestroy")
def _destroy_executable(handle):
    executable = find_executable(handle)
    executable.graph.executables -= 1
    _live.remove(executable)


@_driver("cuGraphExecKernelNodeSetParams")
def _set_parameters(handle, node, fields):
    _require_context()
    executable, node = find_executable(handle), machine.find(node, Node)
    _require(node.graph is _graph(executable.graph.handle) and node.kind == "KERNEL")
    sizes = [len(it) for it in node.steps.arguments]
    pointers = (ctypes.c_void_p * len(sizes)).from_address(fields.kernelParams)
    executable.updates[node.handle] = kernels.Launch(
        machine.find(fields.func, kernels.Function),
        (fields.gridDimX, fields.gridDimY, fields.gridDimZ),
        (fields.blockDimX, fields.blockDimY, fields.blockDimZ),
        [*map(ctypes.string_at, pointers, sizes)],
    )
    machine.counts["updates"] += 1
