"""Builds the text of one kernel, and the words that are passed to it.

Addresses, extents and strides are words, not text, so that equal loops share one compiled kernel.
The device reads them from constant memory, at no more cost than a literal.
"""

import struct
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from anabranch.codegen.cuda.launch import Call, Extent, Word
from anabranch.codegen.cuda.nest import Nest, Place

WARP = 32
THREADS = 256
"""In a usual block."""
MOST_THREADS = 1024
PROCESSORS = 132
"""An H100's. Asking the device instead would make sums depend on it."""
RESIDENT_THREADS = PROCESSORS * 2048

_MOST_BLOCKS = 1 << 20
_MOST_WORDS = 4096 // 8 - 2
"""A kernel's arguments may take 4 KiB. Further words are written into the source."""


def divide_up(value: int, divisor: int) -> int:
    return -(-value // divisor)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


class Source:
    """`Index` is unsigned, and wraps on its way to the signed `Offset`."""

    def __init__(self, name: str, nests: Sequence[Nest], *, resumes: bool = False) -> None:
        """A kernel that `resumes` the work of another stops even for the nests' own checks."""
        self._name, self._nests, self._resumes = name, nests, resumes
        self.bits = 64 if any(nest.is_wide for nest in nests) else 32
        self.cooperates = False
        """Whether threads wait for each other, so that a block must leave all together."""
        self._words: list[int] = []
        self._known: dict[Hashable, str] = {}
        self._head: list[str] = []
        self._lines: list[str] = []
        self._depth = 1
        self._names = 0

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def unrolled(self, counter: str, count: int) -> Iterator[None]:
        if count == 1:
            with self.block(""):
                self.line(f"constexpr int {counter} = 0;")
                yield
        else:
            self.line("#pragma unroll")
            with self.block(f"for (int {counter} = 0; {counter} < {count}; ++{counter})"):
                yield

    def loop(self, counter: str, start: str, stop: str, step: str) -> str:
        return f"for (Index {counter} = {start}; {counter} < {stop}; {counter} += {step})"

    def fresh(self, stem: str) -> str:
        self._names += 1
        return f"{stem}{self._names}"

    def let(self, stem: str, value: str, c_type: str = "Index") -> str:
        name = self.fresh(stem)
        self.line(f"const {c_type} {name} = {value};")
        return name

    def hoist(self, stem: str, value: str, c_type: str = "Index") -> str:
        """Names a value at the top of the kernel, before any store could seem to change it."""
        if (c_type, value) not in self._known:
            self._known[c_type, value] = name = self.fresh(stem)
            self._head.append(f"  {c_type} const {name} = {value};")
        return self._known[c_type, value]

    def shared(self, c_type: str, *shape: int, role: Hashable) -> str:
        """The block's array for the given role."""
        if ("shared", role) not in self._known:
            self._known["shared", role] = name = self.fresh("shared")
            self._head.append(f"  __shared__ {c_type} {name}{''.join(f'[{it}]' for it in shape)};")
            self.cooperates = True
        return self._known["shared", role]

    def word(self, value: int, role: Hashable = None) -> str:
        """An int64. Equal values with the same role are one word, which the compiler can see."""
        if (role, value) not in self._known or role is None:
            bits = value % (1 << 64)
            if len(self._words) < _MOST_WORDS:
                self._known[role, value] = f"words.at[{len(self._words)}]"
                self._words.append(bits)
            else:
                self._known[role, value] = f"int64({bits:#x}ull)"
        return self._known[role, value]

    def index(self, value: int, role: Hashable = None) -> str:
        return f"Index({self.word(value, role)})"

    def value(self, word: Word) -> str:
        terms = [self.word(word.constant)]
        for cell, factor in word.terms:
            read = self.hoist("cell", f"table[{self.word(cell, 'cell')}]", "int64")
            terms.append(read if factor == 1 else f"{read} * {self.word(factor)}")
        return " + ".join(terms)

    def extent(self, extent: Extent) -> str:
        if extent.value is None:
            return self.index(extent.most)
        if extent not in self._known:
            clamped = f"least(most({self.value(extent.value)}, 0ll), {self.word(extent.most)})"
            self._known[extent] = self.hoist("extent", clamped)
        return self._known[extent]

    def pointer(self, place: Place) -> str:
        address = self.value(place.address)
        start = f"{place.base} + {address}" if place.base else f"global({address})"
        return self.hoist("place", start, "char*")

    def offset(self, place: Place, coordinates: dict[int, str]) -> str:
        terms = [
            f"{coordinate} * {stride if stride == place.size else self.index(stride, level)}"
            for level, coordinate in coordinates.items()
            if (stride := place.strides[level])
        ]
        return f"Offset({' + '.join(terms) or 0})"

    def finish(self, blocks: int, block: tuple[int, int], parts: int = 1) -> Call:
        """The kernel has to loop over its work, as it may get fewer blocks than it asks for."""
        varies = any(extent.value for nest in self._nests for extent in nest.extents)
        threads = block[0] * block[1]
        blocks = min(blocks, 2 * RESIDENT_THREADS // threads if varies else _MOST_BLOCKS)
        guard = self._guard()
        words = self._words or [0]
        lines = [
            f'extern "C" __global__ void __launch_bounds__({max(threads, THREADS)})',
            f"{self._name}(int64* table, char* scratch, const Words<{len(words)}> words) {{",
            f"  typedef uint{self.bits} Index;",
            f"  typedef int{self.bits} Offset;",
            *self._head,
            *guard,
            *self._lines,
            "}\n",
        ]
        packed = struct.pack(f"<{len(words)}Q", *words)
        return Call("\n".join(lines), self._name, (max(blocks, 1), parts, 1), (*block, 1), packed)

    def _guard(self) -> list[str]:
        nest = self._nests[0]
        if not nest.guarded:
            return []
        failed = "failed(table)"
        if nest.checks and not self._resumes:
            failed = (
                f"failed_elsewhere(table, {self.word(nest.first_check, 'check')}, {nest.checks})"
            )
        return [f"  if ({f'__syncthreads_or({failed})' if self.cooperates else failed}) return;"]


class Space:
    """Some levels of a nest under one flat index, the last of them in groups of neighbours."""

    def __init__(
        self, source: Source, nest: Nest, levels: Sequence[int], groups: Sequence[int] = ()
    ) -> None:
        """`groups` has the number of neighbours for each of the last levels."""
        self._source = source
        self.levels = levels
        self._groups = [*[1] * len(levels), *groups][len(groups) :]
        self._counts: list[int | str] = []
        self.most = 1
        for level, group in zip(levels, self._groups, strict=True):
            extent = nest.extents[level]
            count = divide_up(extent.most, group)
            self.most *= count
            if extent.value is None:
                self._counts.append(count)
            else:
                rounded = f"({source.extent(extent)} + {group - 1}) / {group}"
                self._counts.append(source.hoist("count", rounded))
        if all(isinstance(count, int) for count in self._counts):
            self.size = source.index(self.most)
        else:
            self.size = source.hoist("size", " * ".join(map(self._text, self._counts)))

    def coordinates(self, flat: str) -> dict[int, str]:
        """Where a group starts. The space must not be empty, but the index may lie beyond it."""
        source, found = self._source, {}
        for position in reversed(range(len(self.levels))):
            count, group, rest = self._counts[position], self._groups[position], flat
            if position:
                flat = source.let("outer", self._quotient(flat, count))
                rest = f"({rest} - {flat} * {self._text(count)})"
            found[self.levels[position]] = source.let(
                "at", f"{rest} * {group}" if group > 1 else rest
            )
        return dict(reversed(found.items()))

    def flat(self, coordinates: dict[int, str]) -> str:
        """The inverse, for a space without groups."""
        text = "Index(0)"
        for level, count in zip(self.levels, self._counts, strict=True):
            text = f"({text} * {self._text(count)} + {coordinates[level]})"
        return text

    def _text(self, count: int | str) -> str:
        return count if isinstance(count, str) else self._source.index(count)

    def _quotient(self, flat: str, count: int | str) -> str:
        source = self._source
        if isinstance(count, str):
            return f"{flat} / {count}"
        shift = (count - 1).bit_length()
        magic = (((1 << shift) - count) << source.bits) // max(count, 1) + 1
        return f"quotient({flat}, {source.word(magic)}, {source.word(shift)})"
