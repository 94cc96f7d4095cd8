"""Runs a plan whose ops work on CuPy arrays as one CUDA graph, with the plan's streams."""

import warnings
from functools import partial
from typing import Any

from anabranch import devices
from anabranch.errors import FallbackWarning
from anabranch.function import caller_level
from anabranch.recorder._graph import Graph, sync
from anabranch.recorder._plan import RecorderPlan
from anabranch.recorder._replay import Call, Replay, blame
from anabranch.report import Fallback


class CapturingReplay(Replay):
    """The first run calls the ops, so that CuPy loads their kernels. The second captures them.

    A capture runs nothing, so no write is ever applied twice.
    """

    def __init__(self, plan: RecorderPlan, device: int) -> None:
        self._connection = devices.driver().connect(device)
        super().__init__(plan)
        self._device, self._has_run = device, False
        self._tasks: Any = None
        self.fallbacks: tuple[Fallback, ...] = ()

    def run(self) -> None:
        with devices.entered(self._device):
            if not self._has_run:
                for call in self.in_order():
                    run_call(self.plan._graph, call)
                self._has_run = True
            else:
                self._tasks = self._tasks or self._capture()
                self._tasks.launch()

    def _capture(self) -> Any:
        from anabranch.engines.cuda.tasks import TaskGraph

        plan, graph = self.plan, self.plan._graph
        places = {op: (at, it) for at, ops in enumerate(plan.streams) for it, op in enumerate(ops)}
        declared = {op: reason for op in plan.order if (reason := graph.needs_host(op))}
        tasks = TaskGraph(
            self._connection,
            [
                [None if it[1] is sync else partial(run_call, graph, it) for it in calls]
                for calls in self._calls
            ],
            [(places[sender], places[receiver]) for sender, receiver in plan.events],
            eager={places[op] for op in declared},
        )
        failed = {plan.streams[at][it]: reason for (at, it), reason in tasks.uncaptured.items()}
        self.fallbacks = tuple(
            Fallback(op=graph.node(op).name, reason=reason, location=f"op {op}")
            for op, reason in sorted((declared | failed).items())
        )
        if failed:
            op, reason = min(failed.items())
            others = f", like {len(failed) - 1} more" if len(failed) > 1 else ""
            message = f"{graph.title(op)} splits the CUDA graph{others}: {reason}"
            warnings.warn(message, FallbackWarning, stacklevel=caller_level())
        return tasks


def run_call(graph: Graph, call: Call) -> None:
    op, function, arguments = call
    try:
        function(*arguments)
    except BaseException as failure:
        blame(failure, graph, op)
        raise
