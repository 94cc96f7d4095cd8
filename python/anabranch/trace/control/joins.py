"""The buffers in which the paths of a branch, or the iterations of a loop, leave their values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from anabranch.trace import scalars, selections
from anabranch.trace.aliases import Link
from anabranch.trace.arrays import lengths, nodes, signs
from anabranch.trace.arrays.nodes import BOOL, INT64
from anabranch.trace.arrays.operands import operand, type_of
from anabranch.trace.control import ragged
from anabranch.trace.control.paths import disagree
from anabranch.trace.control.sharing import (
    Sharing,
    flag_for,
    is_writeable_as,
    neighbours,
    overlap_unseen,
    sharing_of,
    whole,
)
from anabranch.trace.extents import form_of, symbols_of, varies
from anabranch.trace.record import current
from anabranch.trace.values import Corner, Kind, Mixed, Opaque, Scalar, TracedArray
from anabranch.trace.views import Doubt, DType, Operand, Place, Shape, Storage, View

_MOST_HOMES = 64

ABSENT: Any = object()
"""A leaf that nothing reads if its path has run."""


class Form(NamedTuple):
    kind: Kind
    dtype: DType
    shape: Shape

    @property
    def code(self) -> int:
        """Tells the forms of one value apart, at run time too."""
        number = 5 * "biufcV".index(self.dtype.kind) + self.dtype.itemsize.bit_length()
        return 3 * number + list(Kind).index(self.kind)


@dataclass
class Cell:
    """All that one value may be. It only ever widens."""

    forms: dict[Form, None] = field(default_factory=dict)
    homes: dict[View | int, bool] = field(default_factory=dict)
    """Outer views and earlier positions that it may be, and whether it is then writeable."""
    vague: dict[View | int, None] = field(default_factory=dict)
    """Those with whose buffers it may overlap in some other way."""
    access: set[bool] = field(default_factory=set)
    """Whether it is writeable, on each path."""
    layouts: dict[Shape, list[int]] = field(default_factory=dict)
    """The strides that it may have, each with its order of axes."""
    doubt: Doubt = Doubt.NONE
    is_frozen: bool = False
    shapes: ragged.Shapes = field(default_factory=ragged.Shapes)
    places: set[Place] = field(default_factory=set)

    def breadth(self) -> int:
        parts = (self.forms, self.homes, self.vague, self.access, self.layouts, self.places)
        growth = len(self.shapes.loose) and len(self.shapes.loose) + self.shapes.growth
        return sum(len(it) for it in parts) + self.doubt + self.is_frozen + growth


def is_same(first: Any, second: Any) -> bool:
    """Whether nothing tells two leaves apart."""
    if first is second or type(first) is not type(second):
        return first is second
    if type(first) is TracedArray:
        facts = [(it.window, it.kind, it.writeable) for it in (first, second)]
        storage = first.window.storage
        # The caller can tell its own array from a view of all of it.
        return facts[0] == facts[1] and (storage.slot is None or first.window != whole(storage))
    if type(first) is Scalar:
        return bool(first.slot == second.slot)
    if scalars.is_number(first) and type(first) is not int:
        return np.asarray(first).tobytes() == np.asarray(second).tobytes()
    return type(first) in (int, str, bytes) and first == second


class Join:
    """Admit the leaves of each path, allocate, and have each path store its leaves.

    Only the positions in `cells` take part. `subject` and `names` are for errors.
    """

    def __init__(self, subject: str | None, names: Sequence[str]) -> None:
        self.subject, self.names = subject, names
        self.cells: dict[int, Cell] = {}
        self.values: dict[int, Any] = {}
        self.links: list[tuple[int, View | int, Link]] = []
        self._own: set[Storage] = set()

    def vary(self, position: int) -> None:
        self.cells.setdefault(position, Cell())

    def admit(self, leaves: Sequence[Any]) -> bool:
        """Whether a cell had to widen. The region that made the leaves must be closed."""
        before, leaves = self._breadth(), self._arrays(leaves)
        sharing = self._sharing(leaves)
        for position, cell in self.cells.items():
            cell.shapes.admit(leaves[position], self.names[position])
            if cell.shapes.loose:
                cell.forms = {_with_shape(it, cell.shapes.room): None for it in cell.forms}
            for option in options_of(leaves[position]):
                self._admit_form(position, self._form(position, option))
            if cell.shapes.loose and len(cell.forms) > 1:
                current().refuse(f"the shape and type of {self.names[position]} depend on a path")
            if position in sharing:
                self._admit_array(cell, _array(leaves[position]), sharing[position])
        for later, earlier in neighbours(sharing):
            mine, theirs = sharing[later], sharing[earlier]
            if mine.exact.keys() & theirs.exact.keys():
                self.cells[later].homes[earlier] = all(self.cells[later].access)
            if overlap_unseen(mine, theirs, self._is_outer):
                self.cells[later].vague[earlier] = None
        return self._breadth() > before

    def _breadth(self) -> int:
        shapes = (cell.shapes for cell in self.cells.values())
        counts = {it.lengths(axis) for it in shapes for axis in it.loose}
        return sum(cell.breadth() for cell in self.cells.values()) + len(counts)

    def _arrays(self, leaves: Sequence[Any]) -> list[Any]:
        return [ragged.stored(it) if at in self.cells else it for at, it in enumerate(leaves)]

    def _form(self, position: int, leaf: Any) -> Form:
        shapes, leaf = self.cells[position].shapes, ragged.buffer_of(leaf)
        if type(leaf) is TracedArray and shapes.loose:
            return _with_shape(Form(leaf.kind, leaf.dtype, leaf.shape), shapes.room)
        if type(leaf) is TracedArray:
            if not current().are_bound(symbols_of(leaf.shape)):
                current().refuse(f"the shape of {self.names[position]} depends on a path")
            return Form(leaf.kind, leaf.dtype, leaf.shape)
        if type(leaf) is Opaque:
            current().refuse(f"the shape or type of {self.names[position]} depends on data")
        if not scalars.are_early([leaf]):
            current().refuse(f"{self.names[position]} varies, but is not an array or a number")
        if type_of(leaf) is int and not -(2**63) <= leaf < 2**63:
            current().refuse(f"{self.names[position]} needs more than 64 bits")
        kind = Kind.NUMPY_SCALAR if issubclass(type_of(leaf), np.generic) else Kind.PYTHON_SCALAR
        return Form(kind, np.dtype(type_of(leaf)), ())

    def _admit_form(self, position: int, form: Form) -> None:
        forms, name = self.cells[position].forms, self.names[position]
        for other in forms:
            if other.shape != form.shape:
                if varies(other.shape + form.shape):
                    current().refuse(f"the shape of {name} depends on a path")
                shapes = f"{other.shape} and {form.shape}"
                disagree(ValueError, self.subject, f"shape: {name} has {shapes}")
            kinds = {other.kind, form.kind}
            may_mix = Kind.PYTHON_SCALAR in kinds or not (self.subject or kinds == {Kind.ARRAY})
            if other.dtype != form.dtype and not may_mix:
                dtypes = f"{other.dtype} and {form.dtype}"
                disagree(TypeError, self.subject, f"dtype: {name} has {dtypes}")
        forms[form] = None

    def _admit_array(self, cell: Cell, array: TracedArray, sharing: Sharing) -> None:
        view = array.window
        cell.access.add(array.writeable)
        if current().speaks_cupy:
            cell.places.add(view.storage.place)
        cell.layouts.setdefault(view.steps, view.memory_order())
        cell.doubt = max(cell.doubt, view.storage.doubt)
        cell.is_frozen |= view.storage.is_frozen or view.may_repeat_elements()
        for home in sharing.exact:
            if self._is_outer(home):
                cell.homes[home] = cell.homes.get(home, True) and is_writeable_as(array, home)
            elif self._is_outer(whole(home.storage)):
                cell.vague[whole(home.storage)] = None
        cell.vague.update((it, None) for it in sharing.vague.values() if self._is_outer(it))
        if len(cell.homes) > _MOST_HOMES:
            current().refuse("a branch or loop may hand back too many different arrays")

    def _is_outer(self, view: View) -> bool:
        return view.storage not in self._own and current().is_visible(view)

    def _sharing(self, leaves: Sequence[Any]) -> dict[int, Sharing]:
        arrays = {at: _array(leaves[at]) for at in sorted(self.cells)}
        return {
            at: sharing_of(it.window)
            for at, it in arrays.items()
            if it is not None and 0 not in it.shape
        }

    def allocate(self) -> None:
        """Fill `values` with new stand-ins. Earlier ones are of no further use."""
        record = current()
        self.release()
        counts: dict[object, View] = {}
        for position in sorted(self.cells):
            cell = self.cells[position]
            if not (options := _stand_ins(cell)):
                continue  # It is absent on every path so far.
            if len(options) == 1:
                (self.values[position],) = options.values()
            else:
                self.values[position] = Mixed(variable(np.dtype(np.int8)), options)
            if cell.shapes.loose:
                self.values[position] = _corner(self.values[position], cell.shapes, counts)
            for home, writeable in cell.homes.items():
                self._link(position, home, variable(BOOL), writeable)
            for home in cell.vague:
                self._link(position, home, None, True)
            self._own.update(it.window.storage for it in options.values())
        record.has_links |= bool(self.links)

    def _link(self, position: int, key: View | int, flag: View | None, writeable: bool) -> None:
        home = _array(self.values[key]).window if isinstance(key, int) else key
        mirror = _array(self.values[position]).window
        if flag is not None and home.shape != mirror.shape:
            home = ragged.with_room(home)
            flag = flag if home.shape == mirror.shape else None
        link = Link(mirror, home, flag, writeable)
        link.attach()
        self.links.append((position, key, link))

    def release(self) -> None:
        for *_, link in self.links:
            link.detach()
        self.links = []

    def narrow(self, leaves: Sequence[Any]) -> None:
        """Drop the links that are not for these leaves, which are sure to be stored last."""
        last = Join(self.subject, self.names)
        last.cells, last._own = {position: Cell() for position in self.cells}, self._own
        last.admit(leaves)
        for position, home, link in self.links:
            cell = last.cells[position]
            is_inexact = (
                link.flag is None and home in self.cells[position].homes and home in cell.homes
            )
            if home not in (cell.vague if link.flag is None else cell.homes) and not is_inexact:
                link.detach()

    def narrowed(self, state: Sequence[Any], leaves: Sequence[Any]) -> list[Any]:
        """The state, with what is known of it if these leaves are sure to be stored last."""
        known = list(state)
        for position, value in self.values.items():
            if type(leaf := leaves[position]) in (bool, np.bool):
                known[position] = leaf
            elif type(value) is Mixed and len(options_of(leaf)) == 1:
                code = self._form(position, leaf).code
                known[position] = value.options[value.codes.index(code)]
        return known

    def note_signs(self, paths: Sequence[Sequence[Any]]) -> None:
        """These are the leaves of all the paths."""
        for position, value in self.values.items():
            sources = [it for leaves in paths for it in options_of(leaves[position])]
            signs.inherit(options_of(value), sources)

    def merged(self, leaves: Sequence[Any]) -> list[Any]:
        """The leaves, with the stand-ins at the positions that vary."""
        return [self.values.get(position, leaf) for position, leaf in enumerate(leaves)]

    def store(self, leaves: Sequence[Any]) -> None:
        sharing = self._sharing(leaves := self._arrays(leaves))
        moves: dict[View, Operand] = {}
        for position, value in self.values.items():
            leaf = leaves[position]
            if type(value) is Opaque and value.corner is not None:
                moves |= _moves_into(value.corner, selections.carried_out(leaf))
                continue
            sources = {self._form(position, it): it for it in options_of(leaf)}
            for option in options_of(value):
                source = sources.get(self._form(position, option))
                if source is not None:
                    is_array = type(source) is TracedArray
                    moves[option.window] = (
                        source.window if is_array else operand(source, option.dtype)
                    )
                elif not option.shape:
                    moves.setdefault(option.window, option.dtype.type(0))
            if type(value) is Mixed:
                code = min((it.code for it in sources), default=value.codes[0])
                moves[value.tag] = leaf.tag if type(leaf) is Mixed else np.int8(code)
        for position, home, link in self.links:
            if link.flag is not None:
                moves[link.flag] = flag_for(sharing, position, home)
        nodes.move_at_once(moves)


def options_of(leaf: Any) -> list[Any]:
    return leaf.options if type(leaf) is Mixed else [] if leaf is ABSENT else [leaf]


def signature(leaf: Any) -> object:
    """Is equal for leaves of one type and shape."""
    if type(leaf) is tuple:
        return tuple(map(signature, leaf))
    if type(leaf) is TracedArray:
        return (leaf.dtype, leaf.shape) if leaf.kind is Kind.ARRAY else leaf.python_type()
    return tuple(leaf.codes) if type(leaf) is Mixed else _plain_type(leaf)


def _plain_type(leaf: Any) -> type:
    return leaf.python_type() if type(leaf) is Scalar else type(leaf)


def _array(leaf: Any) -> Any:
    """The mutable array that a leaf is or may be, or None."""
    options = options_of(ragged.buffer_of(leaf))
    arrays = (it for it in options if type(it) is TracedArray and it.kind is Kind.ARRAY)
    return next(arrays, None)


def variable(dtype: DType, shape: Shape = (), order: Sequence[int] | None = None) -> View:
    view = current().allocate(shape, dtype, order)
    view.storage.pins = None
    current().foresight.blame(view.storage)
    return view


def _with_shape(form: Form, shape: Shape) -> Form:
    return form._replace(shape=shape) if len(form.shape) == len(shape) else form


def _corner(buffer: TracedArray, shapes: ragged.Shapes, counts: dict[object, View]) -> Opaque:
    keys = {axis: (shapes.lengths(axis), shapes.room[axis]) for axis in shapes.loose}
    counts |= {key: variable(INT64) for key in keys.values() if key not in counts}
    if buffer.ndim > 1:
        buffer.window.storage.doubt = max(buffer.window.storage.doubt, Doubt.STRIDES)
    value = Opaque(None, True)
    value.corner = Corner(buffer, {axis: counts[key] for axis, key in keys.items()})
    return value


def _moves_into(corner: Corner, leaf: Any) -> dict[View, Operand]:
    if leaf is ABSENT:
        return dict.fromkeys(corner.counts.values(), np.int64(0))
    moves = {it: lengths.value(form_of(leaf.shape[axis])) for axis, it in corner.counts.items()}
    return moves | {corner.buffer.window._replace(shape=leaf.shape): leaf.window}


def _stand_ins(cell: Cell) -> dict[int, TracedArray]:
    scalar_views: dict[DType, View] = {}
    options = {}
    for form in cell.forms:
        if form.kind is not Kind.ARRAY:
            view = scalar_views.get(form.dtype) or variable(form.dtype)
            current().has_bools |= form[:2] == (Kind.PYTHON_SCALAR, BOOL)
            options[form.code] = TracedArray(scalar_views.setdefault(form.dtype, view), form.kind)
            continue
        orders = list(cell.layouts.values()) or [list(range(len(form.shape)))]
        view = variable(form.dtype, form.shape, orders[-1])
        long_axes = {tuple(axis for axis in it if form.shape[axis] not in (0, 1)) for it in orders}
        doubt = Doubt.STRIDES if cell.layouts.keys() - {view.steps} else Doubt.NONE
        view.storage.place = min(cell.places, default=Place.DEVICE)
        view.storage.doubt = max(
            cell.doubt, view.storage.doubt, Doubt.ORDER if len(long_axes) > 1 else doubt
        )
        view.storage.is_frozen = cell.is_frozen or len(cell.access) > 1
        options[form.code] = TracedArray(view, writeable=cell.access != {False})
    return options
