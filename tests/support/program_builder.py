"""A straight-line program under construction, executed as it grows so that it is always valid."""

import itertools
import linecache
import textwrap
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

from agreement import assert_same_values

HEADER = "import numpy as np\nfrom generated_arguments import read_only, swapped, values\n"
MAX_RANK = 4
SIZE_LIMIT = 600_000

file_numbers = itertools.count()


@dataclass(repr=False)
class GeneratedProgram:
    """A module that defines `program` and `arguments`. It prints as a script that reproduces it."""

    source: str

    def __repr__(self):
        return f"\n{self.source}"

    def load(self):
        filename = f"<generated program {next(file_numbers)}>"
        # With this, tracebacks and inspect.getsource can show the lines.
        linecache.cache[filename] = (len(self.source), None, self.source.splitlines(True), filename)
        namespace = {"__name__": "generated"}
        exec(compile(self.source, filename, "exec"), namespace)
        return namespace["program"], namespace["arguments"]


def assemble(setup, parameters, statements):
    body = textwrap.indent("\n".join(statements), "    ")
    names = ", ".join(parameters)
    sections = (HEADER, f"def program({names}):\n{body}\n", *setup, f"arguments = ({names},)\n")
    return GeneratedProgram("\n".join(sections))


def subscript(name, index):
    return name if set(index) <= {":"} else f"{name}[{', '.join(index)}]"


class Unsuitable(Exception):
    """The statement being drawn is invalid here, or NumPy does not specify its result exactly."""


def require(condition):
    if not condition:
        raise Unsuitable


class Builder:
    def __init__(self, draw, setup, parameters):
        self.draw = draw
        self.namespace = {}
        exec("\n".join([HEADER, *setup]), self.namespace)
        self.variables = [p for p in parameters if isinstance(self.namespace[p], np.ndarray)]
        self.statements = []

    def choose(self, *options):
        require(options)
        return self.draw(st.sampled_from(options))

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def evaluate(self, expression):
        try:
            with np.errstate(all="ignore"):
                return eval(expression, self.namespace)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            raise Unsuitable from error

    def variable(self, accept=lambda value: True):
        """Choose a variable whose value is accepted, leaning to the newest."""
        return self.choose(*(v for v in reversed(self.variables) if accept(self.namespace[v])))

    def array(self, rank=0):
        return self.variable(lambda value: isinstance(value, np.ndarray) and value.ndim >= rank)

    def writable(self, rank=0):
        return self.variable(
            lambda value: (
                isinstance(value, np.ndarray) and value.flags.writeable and value.ndim >= rank
            )
        )

    def define(self, expression):
        value = self.evaluate(expression)
        require(isinstance(value, np.ndarray | np.generic))
        require(value.ndim <= MAX_RANK and value.size <= SIZE_LIMIT)
        name = f"v{len(self.statements)}"
        self.namespace[name] = value
        self.variables.append(name)
        self.statements.append(f"{name} = {expression}")

    def write(self, template, target):
        """Add a statement that changes `target`, which appears in `template` as `{0}`.

        NumPy means a write to behave as if its operands were read first, but a few overlapping
        assignments do not. A trial on a copy of the target finds them, and they are left out.
        """
        view = self.evaluate(target)
        require(isinstance(view, np.ndarray))
        before, trial = view.copy(), view.copy()
        with np.errstate(all="ignore"):
            try:
                exec(template.format("trial"), {**self.namespace, "trial": trial})
            except (TypeError, ValueError, IndexError, OverflowError) as error:
                raise Unsuitable from error
            exec(template.format(target), self.namespace)
        try:
            assert_same_values(view, trial)
        except AssertionError as error:
            view[...] = before
            raise Unsuitable from error
        self.statements.append(template.format(target))

    def window(self, extent, length):
        """A slice that takes `length` of `extent` positions, at any offset and step that fit."""
        if length == 0:
            return ":0"
        step = self.choose(*(s for s in (1, 1, 1, -1, 2, -2, 3) if (length - 1) * abs(s) < extent))
        span = (length - 1) * abs(step) + 1
        low = self.integer(0, extent - span)
        if step > 0:
            stop = low + span - extent
            return f"{low or ''}:{stop or ''}" + (f":{step}" if step > 1 else "")
        return f"{low + span - 1}:{low - 1 if low else ''}:{step}"

    def part(self, name):
        """A variable or a slice of it, usually most of it."""
        value = self.namespace[name]
        if value.ndim == 0 or self.choose(True, False, False):
            return name
        windows = []
        for extent in value.shape:
            lengths = (extent, extent - 1, extent - 2, (extent + 1) // 2)
            length = self.choose(*(n for n in lengths if n > 0)) if extent else 0
            windows.append(self.window(extent, length))
        return subscript(name, windows)

    def fitted(self, shape, kinds="biufc", *, name=None):
        """A variable, cut down so that it broadcasts to `shape`."""
        name = name or self.variable(lambda value: value.dtype.kind in kinds and value.size)
        value = self.namespace[name]
        if value.ndim > 1 and self.choose(False, False, False, True):
            name, value = f"{name}.T", value.T
        extra = max(value.ndim - len(shape), 0)
        require(0 not in value.shape[:extra])
        index = [str(self.integer(-extent, extent - 1)) for extent in value.shape[:extra]]
        for extent, wanted in zip(
            value.shape[extra:], shape[len(shape) - value.ndim + extra :], strict=True
        ):
            require(extent >= min(wanted, 1))
            index.append(self.window(extent, wanted if wanted <= extent else 1))
        return subscript(name, index)

    def scalar(self, kinds="biuf"):
        integers = ("2", "count", "1", "0", "7", "(-3)", "(count + 1)", "True", "np.int16(5)")
        floats = ("factor", "0.3", "(-1.5)", "(2.0 * factor)", "(1 / 3)", "np.float32(0.7)")
        return self.choose(*integers, *(floats if "f" in kinds else ()))

    def operand(self, shape, kinds="biufc"):
        """A scalar or an array that broadcasts to `shape`."""
        return self.fitted(shape, kinds) if self.choose(True, True, False) else self.scalar(kinds)

    def mask(self, shape):
        """A boolean array that broadcasts to `shape`."""
        return f"({self.fitted(shape, 'biuf')} {self.choose('>', '<=', '!=')} {self.scalar()})"
