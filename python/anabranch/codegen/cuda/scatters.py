"""The schedules of scatters: parallel, yet with the result of going through the indices in order.

An *entry* is a point of the levels along which two writes could meet. Along the other levels, each
entry moves a slice. A first kernel checks every index, so a scatter that fails writes nothing, and
notes each entry's *key*, the offset of its target. Then:

- To assign, entries claim their key in a hash table, where the last wins, and only winners write.
- Sums of integers are exact in any order, and use atomics.
- To combine otherwise, a stable sort brings equal keys together, and one thread joins each run.

Scratch memory grows with the number of entries, never with the size of the target.
"""

from dataclasses import replace

from anabranch.codegen.cuda import scalars
from anabranch.codegen.cuda.body import Body
from anabranch.codegen.cuda.launch import Call, Work
from anabranch.codegen.cuda.maps import flat
from anabranch.codegen.cuda.nest import Nest
from anabranch.codegen.cuda.scalars import c_type
from anabranch.codegen.cuda.source import THREADS, WARP, Source, Space, divide_up

_FIRST_WAYS, _WAYS = 64, 8
"""How many sorted runs one pass merges. The first has runs of one entry, which need no search."""
_PACKS = 16
"""Values of a run that are fetched at once. A long run is bound by the latency of memory."""

_CLAIM = """\
const int64 key = keys[entry];
Index slot = __umul64hi(key * 0x9E3779B97F4A7C15ull, 2ull * entries);
for (Index holder; (holder = atomicCAS(owners + slot, Index(0), entry + 1)) != 0;) {
  if (keys[holder - 1] == key) {
    atomicMax(owners + slot, entry + 1);
    break;
  }
  slot = slot + 1 == 2 * entries ? 0 : slot + 1;
}
slots[entry] = slot;"""

# An entry's new position counts the entries that precede it in each of the runs being merged.
_MERGE = """\
const int64 key = keys[entry];
const Index own = entry / run * run, begin = entry / (run * ways) * (run * ways);
const Index end = least<Index>(begin + run * ways, entries);
Index position = begin + entry - own;
for (Index start = begin; start < end; start += run) {
  if (start == own) continue;
  const Index stop = least<Index>(start + run, end);
  position += first_above(keys, start, stop, start < own ? key : key - 1) - start;
}
merged_keys[position] = key;
merged_order[position] = order[entry];"""


def render_scatter(nest: Nest) -> Work:
    return _Scatter(nest).work()


class _Scatter:
    def __init__(self, nest: Nest) -> None:
        (number,) = nest.numbers("scatter")
        self._nest, self._step, self._dtype = nest, nest.steps[number], nest.dtype(number)
        self._target = nest.places[self._step["place"]]
        indices = [nest.steps[nest.steps[it]["index"]] for it, _ in self._step["subscripts"]]
        moving = [nest.places[step["place"]] for step in indices if "place" in step]
        self._slices = [
            level
            for level in nest.ordered()
            if self._target.strides[level] and not any(it.strides[level] for it in moving)
        ]
        self._levels = [level for level in nest.levels if level not in self._slices]
        self._entries = nest.points(self._levels)

    def work(self) -> Work:
        entries, op, size = self._entries, self._step["op"], self._target.size
        strides = (self._nest.parameters[word] for _, word in self._step["subscripts"])
        is_aligned = self._target.access_bytes(1, None, *strides) == size
        if op == "add" and "int" in self._dtype and size >= 4 and is_aligned:
            return Work([self._survey({}), self._add_atomically()])
        if op is None:
            arrays = {"keys": 0, "slots": 8 * entries, "owners": 16 * entries}
            calls = [self._survey(arrays), self._per_entry("claim", _CLAIM, arrays)]
            return Work([*calls, self._assign(arrays)], 32 * entries)
        arrays, spare = ({"keys": it * entries, "order": (it + 8) * entries} for it in (0, 16))
        calls, run = [self._survey(arrays)], 1
        while run < entries:
            ways = min(_WAYS if run > 1 else _FIRST_WAYS, divide_up(entries, run))
            both = arrays | {f"merged_{name}": offset for name, offset in spare.items()}
            calls.append(self._per_entry("merge", _MERGE, both, run=run, ways=ways))
            arrays, spare, run = spare, arrays, run * ways
        return Work([*calls, self._combine(arrays)], 32 * entries)

    def _open(
        self, name: str, arrays: dict[str, int], *, resumes: bool = True
    ) -> tuple[Source, Space]:
        """Declares the arrays in scratch memory, and the number of entries."""
        nest = self._nest
        source = Source(name, [nest], resumes=resumes)
        for array, offset in arrays.items():
            pointer = "int64*" if array.endswith("keys") else "Index*"
            source.line(f"{pointer} const {array} = ({pointer})(scratch + {source.word(offset)});")
        space = Space(source, nest, self._levels)
        varying = [nest.extents[it] for it in self._slices if nest.extents[it].value]
        present = "".join(f" * ({source.extent(it)} > 0)" for it in varying)
        source.line(f"const Index entries = {space.size}{present};")
        return source, space

    def _survey(self, arrays: dict[str, int]) -> Call:
        source, space = self._open("survey", arrays, resumes=False)

        def note(body: Body, number: int) -> None:
            if not arrays:
                return
            with source.block("if (live)"):
                entry = source.let("entry", space.flat(body.coordinates()))
                start = source.offset(self._target, body.coordinates())
                source.line(f"keys[{entry}] = {start} + {body.subscripted(self._step)[0]};")
                if "order" in arrays:
                    source.line(f"order[{entry}] = {entry};")
                else:
                    source.line(f"owners[{entry}] = owners[entries + {entry}] = 0;")

        extents = [
            extent._replace(most=min(extent.most, 1)) if level in self._slices else extent
            for level, extent in enumerate(self._nest.extents)
        ]
        return flat(source, replace(self._nest, extents=extents), note)

    def _per_entry(self, name: str, text: str, arrays: dict[str, int], **numbers: int) -> Call:
        source, _ = self._open(name, arrays)
        for variable, number in numbers.items():
            source.line(f"const Index {variable} = {source.index(number)};")
        with source.block(_grid_loop(source, "entry", "entries")):
            for line in text.splitlines():
                source.line(line)
        return _finish(source, self._entries)

    def _assign(self, arrays: dict[str, int]) -> Call:
        source, space = self._open("assign", arrays)

        def write(body: Body, number: int) -> None:
            entry, (moved, width) = (
                source.let("entry", space.flat(body.coordinates())),
                body.subscripted(self._step),
            )
            with source.block(f"if (live && owners[slots[{entry}]] == {entry} + 1)"):
                at = f"{body.address(self._step['place'])} + {moved}"
                source.line(f"store<{width}>({body.value(self._step['value'])}, {at});")

        return flat(source, self._nest, write, checked=False)

    def _add_atomically(self) -> Call:
        source, unsigned = Source("add", [self._nest], resumes=True), f"uint{8 * self._target.size}"

        def add(body: Body, number: int) -> None:
            at = f"{body.address(self._step['place'])} + {body.subscripted(self._step)[0]}"
            value = body.value(self._step["value"])
            source.line(f"if (live) atomicAdd(({unsigned}*)({at}), {unsigned}({value}));")

        return flat(source, self._nest, add, checked=False)

    def _combine(self, arrays: dict[str, int]) -> Call:
        nest, step, dtype = self._nest, self._step, self._dtype
        source, space = self._open("combine", arrays)
        slices, body = Space(source, nest, self._slices), Body(source, nest, _PACKS)
        width = self._target.access_bytes(
            1, None, *(nest.parameters[it] for _, it in step["subscripts"])
        )

        def locate() -> tuple[dict[int, str], str]:
            entry = source.let("entry", "order[least<Index>(start + pack, stop - 1)]")
            return space.coordinates(entry) | within, "start + pack < stop"

        def join(body: Body, number: int) -> None:
            arguments = ("total", body.value(step["value"]))
            source.line(
                f"if (live) total = {scalars.apply(step['op'], arguments, (dtype, dtype), dtype)};"
            )

        with source.block(_grid_loop(source, "point", f"entries * {slices.size}")):
            source.line(f"const Index head = point / {slices.size};")
            source.line("const int64 key = keys[head];")
            source.line("if (head > 0 && keys[head - 1] == key) continue;")
            source.line("const Index stop = end_of_run(keys, head, entries);")
            within = slices.coordinates(source.let("rest", f"point - head * {slices.size}"))
            source.line(f"char* const target = {body.address(step['place'], within)} + key;")
            source.line(f"{c_type(dtype)} total;")
            source.line(f"load<{width}>(total, target);")
            with source.block(source.loop("start", "head", "stop", str(_PACKS))):
                body.render(locate, join, checked=False)
            source.line(f"store<{width}>(total, target);")
        return _finish(source, nest.points())


def _grid_loop(source: Source, counter: str, stop: str) -> str:
    start = "Index(blockIdx.x) * blockDim.x + threadIdx.x"
    return source.loop(counter, start, stop, "gridDim.x * blockDim.x")


def _finish(source: Source, points: int) -> Call:
    threads = min(THREADS, divide_up(max(points, 1), WARP) * WARP)
    return source.finish(divide_up(points, threads), (threads, 1))
