"""Turns a Plan's instructions, as `rust/bindings/src/plan_data.rs` gives them, into steps."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, groupby
from typing import Any

from anabranch.codegen.cuda.launch import Launch, Word
from anabranch.codegen.cuda.lowering import lower
from anabranch.codegen.cuda.products import convolution
from anabranch.codegen.kernel import Kernel
from anabranch.engines.cuda import control, hosts, products
from anabranch.engines.cuda.building import Builder, Cursor, join_control
from anabranch.engines.cuda.control import Code, Operation
from anabranch.engines.cuda.description import Check, Description, Instruction, Streams
from anabranch.engines.cuda.replay import capture_function
from anabranch.engines.cuda.state import State
from anabranch.engines.cuda.steps import Conditional, Eager, Node, interleave
from anabranch.engines.cuda.table import Addresses, Location, Sum
from anabranch.engines.cuda.views import View

_PREDICATE_BYTES, _INDEX_BYTES = 1, 8
_MOST_COPIES, _MOST_UNROLLED = 8, 48
"""Going round a conditional node takes a control kernel and a launch of the body, which is more
than a few small kernels take. So a short body is repeated, up to this many instructions."""


class Lowering:
    def __init__(
        self, plan: Description, builder: Builder, addresses: Addresses, state: State
    ) -> None:
        self._plan, self._builder, self._addresses, self._state = plan, builder, addresses, state
        self._kernels = [Kernel.parse(text) for text in plan.kernels]
        self._flags, self._checks = count(state.table.first_flag), state.checks
        self._switches: dict[int, Node] = {}
        self.uncaptured: dict[int, str] = {}
        """The host instructions that were meant to be captured, each with the reason."""

    def body(self, at: Cursor, streams: Streams) -> None:
        """Afterwards the cursor follows all streams. Each instruction has a method of its name."""
        streams = [stream for stream in streams if stream]
        # Edges that others imply are left out: a wait follows the start, and a record has a waiter.
        cursors = [
            replace(
                at, after=() if stream[0][0] == "wait" else at.after, lane=at.lane.branch(number)
            )
            for number, stream in enumerate(streams)
        ]
        events: dict[int, tuple[Node, ...]] = {}
        for number, start, stop in interleave(streams):
            self._stretch(cursors[number], streams[number][start:stop], events)
        ends = [
            it for it, stream in zip(cursors, streams, strict=True) if stream[-1][0] != "record"
        ]
        if ends:
            at.after = tuple(dict.fromkeys(node for it in ends for node in it.after))

    def _stretch(
        self, at: Cursor, instructions: Sequence[Instruction], events: dict[int, tuple[Node, ...]]
    ) -> None:
        product: list[View] | None = None
        for kind, group in groupby(instructions, key=lambda it: it[0]):
            fields = [instruction[1:] for instruction in group]
            launches = [self._launch(*it) for it in fields] if kind == "launch" else []
            if product is not None:
                launches = products.add(self._builder, at, product, launches, self._plan.tf32)
            # A product is held back, since the launch after it may be its bias.
            product = self._addresses.views(*fields.pop()) if kind == "matmul" else None
            if launches:
                self._builder.add_work(at, lower(launches, guarded=self._builder.guarded))
            elif kind == "record":
                events.update((event, at.after) for (event,) in fields)
            elif kind == "wait":
                awaited = (node for (event,) in fields for node in events[event])
                at.after = tuple(dict.fromkeys((*at.after, *awaited)))
            elif kind not in ("launch", "merge"):
                for it in fields:
                    getattr(self, f"_{kind}")(at, *it)
        if product is not None:
            products.add(self._builder, at, product, [], self._plan.tf32)

    def _launch(
        self,
        kernel: int,
        pointers: list[tuple[Location, int | None]],
        extents: list[tuple[Sum, int]],
        words: list[int],
        checks: list[Check],
    ) -> Launch:
        first_check = len(self._checks)
        self._checks += checks
        return Launch(
            self._kernels[kernel],
            [self._addresses.pointer(it)._replace(private=private) for it, private in pointers],
            [self._addresses.extent(*it) for it in extents],
            words,
            first_check,
        )

    def _matmul(self, at: Cursor, views: list[Any]) -> None:
        products.add(self._builder, at, self._addresses.views(views), [], self._plan.tf32)

    def _convolution(self, at: Cursor, views: list[Any]) -> None:
        windows, weights, result = self._addresses.views(views)
        extents = (*result.extents[:3], *weights.extents[2:], *result.extents[3:])
        operands = windows.operand, weights.operand, result.operand
        work = convolution(*operands, extents, guarded=self._builder.guarded)
        self._builder.add_work(at, work)

    def _index(self, at: Cursor, source: Location, symbol: int, check: Check) -> None:
        operations = self._load(source, _INDEX_BYTES)
        assert check[1] is not None
        operations.append(Operation(Code.BOUND, len(self._checks), check[1][1]))
        operations.append(Operation(Code.STORE, self._addresses.cell(symbol)))
        self._checks.append(check)
        self._builder.add_control(at, operations)

    def _load(self, location: Location, size: int) -> list[Operation]:
        return control.load(self._addresses.pointer(location).address, size)

    def _test(self, at: Cursor, predicate: Location, cell: int) -> None:
        operations = [*self._load(predicate, _PREDICATE_BYTES), Operation(Code.DECIDE, cell)]
        self._builder.add_control(at, operations)

    def _switch(self, at: Cursor, predicate: Location, symbol: int) -> None:
        self._test(at, predicate, self._addresses.cell(symbol))
        [self._switches[symbol]] = at.after

    def _activate(self, at: Cursor, symbol: int, side: bool, streams: Streams) -> None:
        if any(streams):
            flag = next(self._flags)
            # The kernel of the switch opens all of its branches, as far as it has room.
            decision = control.decide_by(self._addresses.cell(symbol), flag, side)
            if not join_control(self._switches[symbol], decision):
                self._builder.add_control(at, decision)
            self._conditional(at, flag, False, partial(self.body, streams=streams))

    def _while(self, at: Cursor, condition: Streams, predicate: Location, body: Streams) -> None:
        flag = next(self._flags)

        def test(at: Cursor) -> None:
            self.body(at, condition)
            self._test(at, predicate, flag)

        def iterate(inside: Cursor) -> None:
            self.body(inside, body)
            test(inside)

        test(at)
        self._conditional(at, flag, True, iterate)

    def _for(
        self, at: Cursor, symbol: int, start: Sum, stop: Sum, step: int, body: Streams
    ) -> None:
        index, sign = self._addresses.cell(symbol), 1 if step > 0 else -1
        first, last = self._addresses.word(start), self._addresses.word(stop)

        def loop(copies: int, entry: list[Operation]) -> None:
            """It runs for as long as so many iterations are left."""
            flag, reach = next(self._flags), (copies - 1) * step
            test = control.evaluate(last._replace(constant=last.constant - reach), sign)
            test += Operation(Code.ADD, index, -sign), Operation(Code.DECIDE, flag)

            def iterate(inside: Cursor) -> None:
                for number in range(copies):
                    self._addresses.ahead[symbol] = number * step
                    self.body(inside, body)
                advance = control.assign(index, Word(copies * step, ((index, 1),)))
                self._builder.add_control(inside, advance + test)

            self._builder.add_control(at, entry + test)
            self._conditional(at, flag, True, iterate)

        trips = (last.constant - first.constant) // step if first.terms == last.terms else None
        loop(copies := _copies(body, trips), control.assign(index, first))
        if copies > 1 and (trips is None or (last.constant - first.constant) % (copies * step)):
            loop(1, [])

    def _conditional(
        self, at: Cursor, flag: int, loops: bool, fill: Callable[[Cursor], None]
    ) -> None:
        inside = Cursor([], (), at.lane, at.in_loop or loops)
        fill(inside)
        needs_host = any(node.needs_host for node in inside.nodes)
        on_device = self._builder.device.has_conditionals and not needs_host
        if inside.nodes:
            is_set = partial(self._state.is_set, flag)
            self._builder.add(at, Conditional(flag, loops, inside.nodes, on_device, is_set))

    def _host(self, at: Cursor, number: int, read: list[Any], written: list[Any]) -> None:
        host = self._plan.hosts[number]
        inputs, outputs = self._addresses.views(read), self._addresses.views(written)
        if host.place == "captured" and number not in self.uncaptured:
            reason = self._capture(at, host.function, inputs, outputs)
            if reason is None:
                return
            self.uncaptured[number] = reason
        self._builder.add(at, Eager(partial(hosts.call, host, inputs, outputs, self._state)))

    def _capture(
        self, at: Cursor, function: Callable[..., object], inputs: list[View], outputs: list[View]
    ) -> str | None:
        """Make a node of a user's function, or say why not. A capture fixes its addresses."""
        builder, views = self._builder, [*inputs, *outputs]
        if not all(view.has_fixed_shape for view in views):
            return "the shapes of its arrays vary within a call"
        places = {(view.pointer.memory, view.pointer.address.terms) for view in views}
        for target in (view.pointer for view in outputs):
            if any(it[0] == target.memory and it[1] != target.address.terms for it in places):
                return "whether its arrays overlap varies within a call"
        staged = builder.stand_ins([view for view in views if view.address is None])
        arrays = [
            builder.device.view(None, it.address or 0, it.dtype, it.shape, it.strides)
            for it in (staged.get(view, view) for view in views)
        ]
        child = capture_function(builder.device, partial(function, *arrays), builder.memory)
        if isinstance(child, str):
            return child
        for view, copy in staged.items():
            builder.copy(at, view, copy)
        if builder.guarded:
            # It cannot know of a failure, after which its inputs are garbage.
            flag = next(self._flags)
            builder.add_control(at, [Operation(Code.SET, 0, 1), Operation(Code.DECIDE, flag)])
            self._conditional(at, flag, False, partial(builder.add, step=child))
        else:
            builder.add(at, child)
        for view in (view for view in dict.fromkeys(outputs) if view in staged):
            builder.copy(at, staged[view], view)
        return None


def _copies(body: Streams, trips: int | None) -> int:
    kinds = [instruction[0] for stream in body for instruction in stream]
    if not kinds or {"host", "activate", "while", "for"} & {*kinds}:
        return 1
    copies = max(min(_MOST_COPIES, _MOST_UNROLLED // len(kinds)), 1)
    return copies if trips is None else max(min(copies, trips), 1)


def count_flags(streams: Streams) -> int:
    """The most that lowering takes."""
    return sum(_flags(instruction) for stream in streams for instruction in stream)


def _flags(instruction: Instruction) -> int:
    match instruction:
        case "while", condition, _, body:
            return 1 + 2 * count_flags(condition) + count_flags(body)
        case ("activate" | "for", *_, body):
            return 2 + count_flags(body)
    return int(instruction[0] == "host")
