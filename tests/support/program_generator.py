"""Hypothesis strategies for NumPy programs.

`exact_programs` keeps to operations with one correct answer, so results must match bit for bit.
That leaves out float sums, complex products, casts out of range, and extrema among zeros of both
signs. `inexact_programs` covers rounded operations, on values that keep them well-conditioned.
"""

import contextlib

import numpy as np
from hypothesis import strategies as st

from generated_arguments import EXTENTS, argument_sources, dtypes
from program_builder import Builder, Unsuitable, assemble, require

OPERATORS = {
    "b": ("&", "|", "^", "+", "*"),
    "i": ("+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"),
    "f": ("+", "-", "*", "/"),
    "c": ("+", "-"),
}
OPERATORS["u"] = OPERATORS["i"]
UFUNCS = {"b": ("logical_and", "logical_xor"), "c": ("add", "subtract")}
UFUNCS |= dict.fromkeys("iuf", ("add", "subtract", "multiply"))
UNARY = {
    "b": ("~{}", "np.logical_not({})"),
    "i": ("-{}", "~{}", "abs({})", "np.sign({})", "{} ** 2", "np.sqrt({})", "{} / 3"),
    "f": ("-{}", "abs({})", "np.sqrt({})", "np.floor({})", "np.rint({})", "np.isnan({})"),
    "c": ("-{}", "np.conjugate({})", "np.isfinite({})"),
}
UNARY["u"] = UNARY["i"]
# The kinds that an in-place operator may combine into a target of each kind.
CASTABLE_KINDS = {"b": "b", "u": "bu", "i": "bui", "f": "buif", "c": "buifc"}


def require_exact_cast(builder, expression, dtype):
    value, dtype = np.asarray(builder.evaluate(expression)), np.dtype(dtype)
    require(value.dtype.kind != "c" or dtype.kind == "c")
    if value.dtype.kind == "f" and dtype.kind in "iu":
        limits, wide = np.iinfo(dtype), value.astype(float)
        require(np.all((wide >= limits.min) & (wide < limits.max)))


def require_one_kind_of_zero(builder, *expressions):
    """Which of 0.0 and -0.0 is the greater depends on the instructions NumPy was built with."""
    for expression in expressions:
        value = np.asarray(builder.evaluate(expression))
        require(value.dtype.kind != "c")
        require(value.dtype.kind != "f" or not np.any((value == 0) & np.signbit(value)))


def first_operand(builder, kinds="biufc"):
    expression = builder.part(builder.variable(lambda value: value.dtype.kind in kinds))
    return expression, builder.evaluate(expression)


def axis_of(builder, value):
    require(value.ndim)
    return builder.integer(-value.ndim, value.ndim - 1)


def view(builder):
    name = builder.array()
    value = builder.evaluate(name)
    permutation = tuple(builder.draw(st.permutations(range(value.ndim))))
    bound = st.none() | st.integers(-9, 9)
    start, stop = ("" if n is None else n for n in (builder.draw(bound), builder.draw(bound)))
    suffixes = (
        ".T",
        f".transpose({permutation})",
        "[::-1]",
        f"[..., {start}:{stop}:{builder.choose(1, 2, -1, -3)}]",
        f"[{builder.integer(-2, 1)}]",
        f"[..., {builder.integer(-2, 1)}]",
        "[np.newaxis]",
        "[..., np.newaxis]",
        ".reshape(-1)",
        f".reshape({value.shape[::-1]})",
        f".reshape(-1, {builder.choose(2, 3, 1)})",
        ".ravel()",
        ".real",
        ".imag" if value.dtype.kind == "c" else ".swapaxes(0, -1)",
    )
    broadcast = f"np.broadcast_to({name}, {(2, *value.shape)})"
    builder.define(builder.choose(builder.part(name), *(name + s for s in suffixes), broadcast))


def arithmetic(builder):
    left, value = first_operand(builder)
    operands = [left, builder.operand(value.shape)]
    kind = np.result_type(*map(builder.evaluate, operands)).kind
    if builder.choose(False, True):
        operands.reverse()
    builder.define(f" {builder.choose(*OPERATORS[kind])} ".join(operands))


def outer_difference(builder):
    left, value = first_operand(builder, "iuf")
    require(value.ndim)
    right = builder.fitted((builder.choose(2, 3, 4),))
    builder.define(f"{left}[..., np.newaxis] - {right}")


def unary(builder):
    operand, value = first_operand(builder)
    builder.define(builder.choose(*UNARY[value.dtype.kind]).format(operand))


def comparison(builder):
    left, value = first_operand(builder, "biuf")
    operator = builder.choose("<", "<=", "==", "!=", ">", ">=")
    builder.define(f"{left} {operator} {builder.operand(value.shape, 'biuf')}")


def extremum(builder):
    left, value = first_operand(builder, "biuf")
    right = builder.operand(value.shape, "biuf")
    require_one_kind_of_zero(builder, left, right)
    template = builder.choose("np.maximum({}, {})", "np.minimum({}, {})", "np.clip({}, {}, 5)")
    builder.define(template.format(left, right))


def selection(builder):
    chosen, value = first_operand(builder)
    other = builder.operand(value.shape)
    # np.where wraps a Python int that does not fit, where operators refuse it.
    builder.evaluate(f"{chosen} * {other}")
    builder.define(f"np.where({builder.mask(value.shape)}, {chosen}, {other})")


def cast(builder):
    operand, dtype = first_operand(builder)[0], builder.draw(dtypes)
    require_exact_cast(builder, operand, dtype)
    builder.define(f"{operand}.astype(np.{dtype})")


def reduction(builder):
    operand, value = first_operand(builder, "biuf")
    methods = ("max", "min", "argmax", "argmin", "any", "all")
    method = builder.choose(*(("sum", "sum", "prod") if value.dtype.kind != "f" else ()), *methods)
    if method in ("max", "min"):
        require_one_kind_of_zero(builder, operand)
    axis = builder.choose(*range(-1, value.ndim), None, (0, -1)) if value.ndim else None
    builder.define(f"{operand}.{method}(axis={axis}, keepdims={builder.choose(False, True)})")


def running_sum(builder):
    operand, value = first_operand(builder, "biu")
    builder.define(f"np.cumsum({operand}, axis={builder.choose(axis_of(builder, value), None)})")


def rearrangement(builder):
    operand, value = first_operand(builder)
    axis = axis_of(builder, value)
    other = builder.fitted(value.shape)
    if np.shape(builder.evaluate(other)) != value.shape:
        other = f"{operand}[::-1]"
    builder.define(
        builder.choose(
            f"np.roll({operand}, {builder.integer(-5, 5)}, axis={builder.choose(axis, None)})",
            f"np.concatenate([{operand}, {other}], axis={axis})",
            f"np.stack([{operand}, {other}], axis={axis})",
            f"np.flip({operand}, axis={axis})",
            f"np.pad({operand}, (1, 2))",
            f"{operand}.copy()",
        )
    )


def creation(builder):
    name, dtype = builder.array(), builder.draw(dtypes)
    shape = builder.evaluate(name).shape
    builder.define(
        builder.choose(
            f"np.zeros({name}.shape, np.{dtype})",
            f"np.ones({shape}, np.{dtype}, order='F')",
            f"np.full({shape}, {builder.scalar()})",
            f"np.zeros_like({name})",
            f"np.full_like({name}, 3)",
            f"np.arange({shape[-1] if shape else 5})",
        )
    )


def integer_index(builder, value):
    """An index with integer arrays, in range but with negative and repeated positions."""
    axis = builder.integer(0, value.ndim - 1)
    extent = value.shape[axis]
    require(extent)
    if builder.choose(True, False):
        positions = str([builder.integer(-extent, extent - 1) for _ in range(3)])
    elif builder.choose(True, False):
        positions = f"np.arange({extent + 2}) * 3 % {extent}"
    else:
        source = builder.fitted((extent,), "biu")
        positions = f"{source}.astype(np.int64) % {extent} - {builder.choose(0, extent)}"
    index = [":"] * axis + [positions]
    if axis + 1 < value.ndim and value.shape[-1] and builder.choose(False, True):
        index += ["...", f"np.array({positions}) * 5 % {value.shape[-1]}"]
    return ", ".join(index)


def gather(builder):
    name = builder.array(rank=1)
    builder.define(f"{name}[{integer_index(builder, builder.evaluate(name))}]")


def scatter(builder):
    name = builder.writable(rank=1)
    value = builder.evaluate(name)
    index = integer_index(builder, value)
    source = builder.operand(builder.evaluate(f"{name}[{index}]").shape)
    require_exact_cast(builder, source, value.dtype)
    builder.write(f"{{0}}[{index}] {builder.choose('=', '=', '+=')} {source}", name)


def masked_write(builder):
    target = builder.part(builder.writable(rank=1))
    value = builder.evaluate(target)
    mask = builder.mask(value.shape)
    if np.shape(builder.evaluate(mask)) != value.shape:
        mask = f"{target}.real > 1"
    source = builder.choose(builder.scalar(), f"{builder.fitted(value.shape)}[{mask}]")
    require_exact_cast(builder, source, value.dtype)
    builder.write(f"{{0}}[{mask}] {builder.choose('=', '+=')} {source}", target)


def masked_sum(builder):
    operand, value = first_operand(builder, "biu")
    require(value.ndim)
    builder.define(f"{operand}[{operand} > {builder.scalar()}].sum()")


def target_and_source(builder):
    """A view to write, and an operand that half of the time is another view of its variable."""
    name = builder.writable()
    target = builder.part(name)
    value = builder.evaluate(target)
    if builder.choose(True, False):
        return target, value, builder.fitted(value.shape, name=name)
    return target, value, builder.operand(value.shape, CASTABLE_KINDS[value.dtype.kind])


def update(builder):
    target, value, source = target_and_source(builder)
    builder.write(f"{{0}} {builder.choose(*OPERATORS[value.dtype.kind])}= {source}", target)


def assignment(builder):
    target, value, source = target_and_source(builder)
    if builder.choose(False, True):
        source = f"{source} + {builder.operand(value.shape)}"
    require_exact_cast(builder, source, value.dtype)
    builder.write(f"{{0}}[...] = {source}", target)


def element_write(builder):
    name = builder.writable(rank=1)
    value = builder.evaluate(name)
    require(value.size)
    index = ", ".join(str(builder.integer(-extent, extent - 1)) for extent in value.shape)
    source = builder.operand(())
    require_exact_cast(builder, source, value.dtype)
    builder.write(f"{{0}}[{index}] {builder.choose('=', '+=')} {source}", name)


def ufunc_with_out(builder):
    target, value, left = target_and_source(builder)
    right = builder.operand(value.shape, CASTABLE_KINDS[value.dtype.kind])
    # With `where`, NumPy also casts `out` to the type of the loop, and warns if that is real.
    require(value.dtype.kind != "c" or np.iscomplexobj(builder.evaluate(left)))
    where = f", where={builder.mask(value.shape)}" if builder.choose(False, True) else ""
    ufunc = builder.choose(*UFUNCS[value.dtype.kind])
    builder.write(f"np.{ufunc}({left}, {right}, out={{0}}{where})", target)


STATEMENTS = (
    *(arithmetic, update, view, assignment) * 3,
    *(reduction, ufunc_with_out, rearrangement) * 2,
    *(unary, comparison, extremum, selection, cast, outer_difference, running_sum, creation),
    *(gather, scatter, masked_write, masked_sum, element_write),
)


@st.composite
def exact_programs(draw, *, large=False):
    setup, parameters = draw(argument_sources(large))
    builder = Builder(draw, setup, parameters)
    length = draw(st.sampled_from((2, 4, 6, 8, 12)))
    for _ in range(3 * length):
        if len(builder.statements) < length:
            with contextlib.suppress(Unsuitable):
                builder.choose(*STATEMENTS)(builder)
    # Values that are not returned are the ones that fusion and the arena may do away with.
    results = [name for name in builder.variables[:-1] if builder.choose(False, False, True)]
    results.append(builder.variables[-1])
    return assemble(setup, parameters, [*builder.statements, f"return {', '.join(results)}"])


# Each maps operands between 1/2 and 2 into the same range, and does not amplify their errors much.
INEXACT_STEPS = (
    "np.exp({0} / 3)",
    "np.log({0} + 2)",
    "0.5 + np.log1p({0})",
    "0.5 + np.expm1({0} / 4)",
    "0.5 + np.tanh({0})",
    "1.25 + np.sin({0}) / 2",
    "1.25 + np.cos({0}) / 2",
    "0.5 + np.arctan2({0}, {1})",
    "{0} ** ({1} / 2)",
    "{0} ** -0.75",
    "0.5 + {0} ** 3 / 6",
    "0.5 + np.hypot({0}, {1}) / 2",
    "np.sqrt(abs(({0} + 1j * {1}) * ({1} - 1j) / ({0} + 1j)))",
    "({0} + {1}.mean()) / 2",
    "({0} + {1}.mean(axis=0)) / 2",
    "({0} + {1}.sum(axis=1, keepdims=True) / columns) / 2",
    "({0} + 1 + {1}.std(axis=1, keepdims=True)) / 3",
    "({0} + np.linalg.norm({1}, axis=0) / rows**0.5) / 2",
    "({0} + np.cumsum({1}, axis=1) / columns + 1) / 3",
    "np.sqrt({0} @ square / columns)",
    "np.sqrt(np.dot({0}, square.T) / columns)",
    "({0} + np.sqrt({1} @ square[0] / columns)[:, np.newaxis]) / 2",
    "({0} + np.sqrt(np.einsum('ij,ij->j', {0}, {1}) / rows)) / 2",
)


@st.composite
def inexact_programs(draw):
    rows, columns = draw(st.sampled_from(EXTENTS)), draw(st.sampled_from(EXTENTS))
    dtype = draw(st.sampled_from(("float64", "float32")))
    setup = [f"random = np.random.default_rng({draw(st.integers(0, 99))})"]
    for name, shape in (("x", (rows, columns)), ("y", (rows, columns)), ("square", (columns,) * 2)):
        order, step = draw(st.sampled_from("CF")), draw(st.sampled_from((1, -1)))
        array = f"random.uniform(0.5, 2, {shape}).astype({dtype!r}, order={order!r})"
        setup.append(f"{name} = {array}[::{step}]")
    variables, statements = ["x", "y"], ["rows, columns = x.shape"]
    for number in range(draw(st.integers(1, 6))):
        operands = variables[-1], draw(st.sampled_from(variables))
        expression = draw(st.sampled_from(INEXACT_STEPS)).format(*operands)
        if draw(st.booleans()):
            variables.append(f"v{number}")
            statements.append(f"v{number} = {expression}")
        else:
            statements.append(f"{operands[1]}[...] = {expression}")
    return assemble(setup, ["x", "y", "square"], [*statements, f"return {variables[-1]}"])
