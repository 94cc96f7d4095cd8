"""What jit does with the Python around the array operations."""

import dataclasses
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import anabranch as ab
from agreement import assert_agrees, assert_same_values

WEIGHTS = np.ones(3)
SCALE = 2.0


def jit(fn, **options):
    return ab.jit(fn, strict=True, **options)


def names_line(message, fn, offset):
    """Whether `message` gives this file and the line `offset` below the start of `fn`."""
    line = fn.__code__.co_firstlineno + offset
    name = Path(__file__).name
    return f"{name}:{line}" in message or f'{name}", line {line}' in message


@dataclasses.dataclass
class Particles:
    position: np.ndarray
    dt: float


class Pair(NamedTuple):
    first: np.ndarray
    second: float


class TestCalling:
    def test_decorator_keeps_name_docstring_and_signature(self):
        @ab.jit
        def scale(x, factor=2.0):
            """Multiply."""
            return x * factor

        assert (scale.__name__, scale.__doc__) == ("scale", "Multiply.")
        assert list(inspect.signature(scale).parameters) == ["x", "factor"]

    def test_defaults_keywords_and_star_arguments(self):
        @jit
        def program(x, factor=2.0, *others, shift=0.0):
            return x * factor + sum(others) + shift

        x = np.ones(2)
        assert_same_values(program(x), 2 * x)
        assert_same_values(program(factor=3.0, x=x), 3 * x)
        assert_same_values(program(x, shift=3.0), 5 * x)
        assert_same_values(program(x, 1.0, x, x, shift=1.0), 4 * x)

    def test_wrong_arguments_raise_type_error(self):
        with pytest.raises(TypeError):
            jit(lambda x, y: x + y)(np.ones(2))

    def test_jitted_functions_nest(self):
        @jit
        def double(x):
            x *= 2

        @jit
        def outer(x):
            double(x[1:])
            return x + 1

        assert_same_values(outer(np.ones(3)), [2.0, 3.0, 3.0])

    def test_helpers_may_make_arrays(self):
        def shifted(x):
            result = np.zeros(len(x) + 1)
            result[1:] = x
            return result

        assert_agrees(lambda x: shifted(x) + np.arange(4) * np.linspace(0, 3, 4), np.ones(3))

    def test_disabling_returns_the_plain_function(self, monkeypatch):
        def program(x):
            return x + 1

        monkeypatch.setenv("ANABRANCH_DISABLE", "1")
        assert ab.jit(program) is program


class TestArraysAndFloats:
    @pytest.mark.parametrize(
        ("pack", "unpack"),
        [
            (lambda x, dt: (x, dt), lambda state: state),
            (lambda x, dt: [x, [dt]], lambda state: (state[0], state[1][0])),
            (lambda x, dt: {"x": x, "dt": dt}, lambda state: (state["x"], state["dt"])),
            (Particles, lambda state: (state.position, state.dt)),
            (Pair, lambda state: (state.first, state.second)),
        ],
        ids=["tuple", "list", "dict", "dataclass", "named tuple"],
    )
    def test_new_values_in_containers_do_not_retrace(self, pack, unpack):
        @jit
        def advance(state):
            x, dt = unpack(state)
            x += dt

        for start, dt in ((0.0, 0.5), (1.0, 0.25), (2.0, -8.0)):
            x = np.full(3, start)
            advance(pack(x, dt))
            assert_same_values(x, np.full(3, start + dt))
        assert advance.cache_info().misses == 1

    def test_results_keep_their_structure_and_types(self):
        def program(x, dt):
            scalars = x.max(), x[0], 2 * dt, len(x), None, "label"
            return {"scalars": scalars, "list": [Pair(x + 1, dt), Particles(x[1:], dt)]}

        assert_agrees(program, np.arange(3.0), 0.5)

    def test_a_float_may_decide_a_shape(self):
        program = jit(lambda x, dt: np.zeros(int(1 / dt)) + x[0])
        for dt, length in ((0.5, 2), (0.25, 4), (0.5, 2)):
            assert_same_values(program(np.ones(1), dt), np.ones(length))

    def test_a_float_may_decide_a_branch(self):
        program = jit(lambda x, dt: x + dt if dt > 0 else x * dt)
        for dt, expected in ((2.0, 3.0), (-2.0, -2.0), (4.0, 5.0)):
            assert_same_values(program(np.ones(1), dt), [expected])

    @pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float32", "complex64"])
    def test_scalars_promote_as_in_numpy(self, dtype):
        def program(x, *scalars):
            return [x + scalar for scalar in scalars]

        scalars = True, 3, 0.1, 2j, np.float64(0.1), np.int8(3), np.array(0.1)
        assert_agrees(program, np.ones(3, dtype), *scalars)

    def test_equal_scalars_of_different_types_are_told_apart(self):
        program, x = jit(lambda x, scalar: x * scalar), np.ones(2, bool)
        for scalar in (1, 1.0, True, np.float32(1), 0.0, -0.0):
            assert_same_values(program(x, scalar), x * scalar)


class TestIntsBoolsStringsAndNone:
    def test_each_value_gets_its_own_answer(self):
        def program(x, axis, negate, method, shift):
            result = getattr(x, method)(axis=axis)
            result = -result if negate else result
            return result if shift is None else result + shift

        jitted, x = jit(program), np.arange(6).reshape(2, 3)
        cases = [
            (0, False, "sum", None),
            (1, False, "sum", None),
            (1, True, "sum", None),
            (1, True, "max", None),
            (1, True, "max", 4),
        ]
        for case in cases * 2:
            assert_same_values(jitted(x, *case), program(x, *case))

    def test_a_step_number_stops_causing_retraces(self):
        program, x = jit(lambda x, step: x * (step + 1)), np.ones(2)
        for step in range(100):
            assert_same_values(program(x, step), x * (step + 1))
        assert program.cache_info().misses < 10

    def test_a_changing_int_may_still_decide_a_shape_or_a_loop(self):
        def program(x, n):
            for _ in range(n % 3):
                x = x + n
            return x[:n]

        jitted, x = jit(program), np.arange(12)
        for n in range(12):
            assert_same_values(jitted(x, n), program(x, n))

    def test_a_run_time_int_never_wraps(self):
        program, x = jit(lambda x, n: x * (n * n)), np.ones(1)
        for n in range(20):
            program(x, n)
        try:
            result = program(x, 2**40)
        except OverflowError as error:
            assert isinstance(error, ab.Error)
        else:
            assert_same_values(result, [2.0**80])

    def test_an_int_that_outgrows_the_dtype_raises(self):
        program, x = jit(lambda x, n: x + n), np.ones(2, np.uint8)
        for n in range(20):
            program(x, n)
        with pytest.raises(OverflowError) as caught:
            program(x, 256)
        assert isinstance(caught.value, ab.Error)


class TestGlobalsAndClosures:
    def test_globals_are_read_afresh(self, monkeypatch):
        program, x = jit(lambda x: x * WEIGHTS * SCALE), np.ones(3)
        monkeypatch.setitem(globals(), "WEIGHTS", np.ones(3))
        assert_same_values(program(x), 2 * x)
        WEIGHTS[:] = 2
        assert_same_values(program(x), 4 * x)
        monkeypatch.setitem(globals(), "WEIGHTS", np.full(3, 3.0))
        assert_same_values(program(x), 6 * x)
        monkeypatch.setitem(globals(), "SCALE", 10.0)
        assert_same_values(program(x), 30 * x)
        monkeypatch.setitem(globals(), "WEIGHTS", np.ones((2, 1)))
        assert_same_values(program(x), np.full((2, 3), 10.0))

    def test_arithmetic_on_a_global_alone_is_not_frozen(self, monkeypatch):
        def helper():
            return WEIGHTS.sum()

        program, x = jit(lambda x: x * helper()), np.ones(2)
        monkeypatch.setitem(globals(), "WEIGHTS", np.ones(3))
        assert_same_values(program(x), 3 * x)
        WEIGHTS[0] = 5
        assert_same_values(program(x), 7 * x)

    def test_closure_cells_are_read_afresh(self):
        offset, operation, x = np.ones(2), np.add, np.full(2, 3.0)
        program = jit(lambda x: operation(x, offset))
        assert_same_values(program(x), [4.0, 4.0])
        offset[0] = 2
        assert_same_values(program(x), [5.0, 4.0])
        offset = np.full(2, 5.0)
        assert_same_values(program(x), [8.0, 8.0])
        operation = np.multiply
        assert_same_values(program(x), [15.0, 15.0])

    def test_a_captured_array_may_be_written_and_may_overlap_an_argument(self):
        total = np.ones(3)

        @jit
        def program(x):
            total[:] += x
            return x + 1

        assert_same_values(program(np.ones(3)), np.full(3, 2.0))
        assert_same_values(program(total), np.full(3, 5.0))
        assert_same_values(total, np.full(3, 4.0))

    def test_assignments_to_globals_and_nonlocals_happen_on_every_call(self, monkeypatch):
        monkeypatch.setitem(globals(), "SCALE", 2.0)
        total = np.zeros(2)

        @jit
        def program(x):
            global SCALE
            nonlocal total
            total = total + SCALE * x
            SCALE *= 2

        for _ in range(3):
            program(np.ones(2))
        assert_same_values(total, [14.0, 14.0])
        assert_same_values(SCALE, 16.0)

    def test_assignments_to_items_and_attributes_happen_on_every_call(self):
        def program(levels, fields, particles):
            levels[0], levels[1] = levels[1], levels[0] + 1
            fields["doubled"] = 2 * fields["u"]
            particles.position = particles.position + particles.dt

        levels = [np.zeros(2), np.ones(2)]
        assert_agrees(program, levels, {"u": np.ones(2)}, Particles(np.ones(2), 0.5))


class Oscillator:
    def __init__(self, stiffness):
        self.position, self.velocity = np.ones(3), np.zeros(3)
        self.stiffness, self.time, self.steps = stiffness, 0.0, 0

    def force(self):
        return -self.stiffness * self.position

    def step(self, dt):
        self.velocity += dt * self.force()
        self.position = self.position + dt * self.velocity
        self.time += dt
        self.steps += 1


class JittedOscillator(Oscillator):
    step = jit(Oscillator.step)


def assert_same_attributes(actual, expected):
    for name, value in vars(expected).items():
        assert type(getattr(actual, name)) is type(value), name
        assert_same_values(getattr(actual, name), value, path=name)


class TestMethods:
    def test_each_instance_keeps_its_own_state(self):
        pairs = [(JittedOscillator(stiffness), Oscillator(stiffness)) for stiffness in (1.0, 9.0)]
        for jitted, plain in pairs * 12:
            jitted.step(0.1)
            plain.step(0.1)
            assert_same_attributes(jitted, plain)

    def test_a_bound_method_sees_rebound_attributes(self):
        ours, plain = Oscillator(1.0), Oscillator(1.0)
        for oscillator, step in ((ours, jit(ours.step)), (plain, plain.step)):
            step(0.1)
            oscillator.stiffness = 4.0
            step(0.1)
            oscillator.position, oscillator.velocity = np.arange(5.0), np.ones(5)
            step(0.1)
        assert_same_attributes(ours, plain)


def adds_noise(x):
    x += 1
    return x + np.random.random(x.shape)


def prints(x):
    x += 1
    print("total", x.sum())


def sizes_a_list_by_data(x):
    x += 1
    x *= len([x] * int(x[0]))


def calls_scipy(x):
    x += 1
    return scipy.linalg.toeplitz(x)


unrecordable = pytest.mark.parametrize(
    "fn", [adds_noise, prints, sizes_a_list_by_data, calls_scipy]
)


class TestFallbacks:
    def test_a_numpy_function_without_a_kernel_is_reported(self):
        def program(matrix, b):
            return np.linalg.solve(matrix + 1, b) * 2

        arguments = np.eye(3), np.arange(3.0)
        (fallback,) = assert_agrees(program, *arguments).explain(*arguments).fallbacks
        assert "solve" in fallback.op
        assert fallback.reason
        assert names_line(str(fallback.location), program, 1)

    def test_erf_and_ndtr_have_kernels(self):
        x = np.linspace(-3, 3, 50)
        jitted = assert_agrees(
            lambda x: (scipy.special.erf(x), scipy.special.ndtr(x)), x, exact=False
        )
        assert jitted.explain(x).fallbacks == []

    @unrecordable
    def test_plain_python_runs_with_one_warning_that_gives_the_line(self, fn):
        jitted, x, expected = ab.jit(fn), np.zeros(2), np.zeros(2)
        with pytest.warns(ab.FallbackWarning) as warnings:
            for _ in range(4):
                jitted(x)
                fn(expected)
                assert_same_values(x, expected)
        assert len(warnings) == 1
        assert names_line(str(warnings[0].message), fn, 2)

    @unrecordable
    def test_strict_raises_instead_and_writes_nothing(self, fn):
        x = np.zeros(2)
        with pytest.raises(ab.Error) as caught:
            jit(fn)(x)
        assert names_line(str(caught.value), fn, 2)
        assert_same_values(x, np.zeros(2))

    def test_random_numbers_are_neither_frozen_nor_skipped(self):
        random, twin = np.random.default_rng(0), np.random.default_rng(0)
        program = ab.jit(lambda x: x + random.random(2))
        with pytest.warns(ab.FallbackWarning):
            results = [program(np.zeros(2)) for _ in range(3)]
        assert_same_values(results, twin.random((3, 2)))

    def test_print_happens_once_on_every_call(self, capsys):
        program, x = ab.jit(prints), np.zeros(2)
        with pytest.warns(ab.FallbackWarning):
            program(x)
        program(x)
        assert capsys.readouterr().out == "total 2.0\ntotal 4.0\n"


class TestCheck:
    def test_effects_happen_once(self):
        def program(x):
            x += 1
            return np.exp(x).sum()

        checked, x = jit(program, check=True), np.zeros(100)
        for count in (1.0, 2.0):
            assert checked(x) == pytest.approx(100 * np.exp(count))
            assert_same_values(x, np.full(100, count))

    def test_the_copies_overlap_as_the_arguments_do(self):
        def program(x, y):
            x *= 2
            return x + y

        ones = np.ones(6)
        assert_same_values(jit(program, check=True)(ones[:4], ones[2:]), [4.0, 4.0, 3.0, 3.0])

    def test_a_difference_raises(self):
        # NumPy loses the 1 to cancellation; a kernel sums in double precision and keeps it.
        x = np.array([1e8, 1, -1e8], np.float32)
        with pytest.raises(ab.Error, match="True instead of False"):
            jit(lambda x: x.sum() > 0.5, check=True)(x)
        with pytest.raises(ab.Error, match=r"1000\.0 instead of 0\.0"):
            jit(lambda x: x.sum() * 1000, check=True)(x)

    def test_the_rounding_of_long_or_cancelling_sums_is_no_difference(self):
        x = np.random.default_rng(0).random(100_000)
        assert abs(jit(lambda x: (x - x.mean()).sum(), check=True)(x)) < 1e-9
        tenths = np.full((300_000, 8), 0.1, np.float32)
        assert_same_values(jit(lambda x: x.sum(0), check=True)(tenths), tenths.sum(0))


class TestPlanCache:
    def test_hits_and_misses_are_counted_until_cleared(self):
        program = jit(lambda x: x + 1)
        for _ in range(3):
            program(np.ones(2))
        info = program.cache_info()
        assert (info.hits, info.misses, info.size, info.max_size) == (2, 1, 1, 64)
        assert info.retraces == ()
        program.cache_clear()
        assert program.cache_info().size == 0
        assert_same_values(program(np.ones(2)), [2.0, 2.0])

    def test_size_is_bounded_and_evicted_plans_come_back(self):
        program = jit(lambda x: x + 1, cache_size=2)
        for dtype in ("int8", "int16", "int32", "int64") * 2:
            assert_same_values(program(np.ones(2, dtype)), np.full(2, 2, dtype))
        info = program.cache_info()
        assert (info.size, info.max_size) == (2, 2)

    @pytest.mark.parametrize(
        ("changed", "words"),
        [
            ((np.ones(4, np.float32), "sum"), ("field", "float32")),
            ((np.ones((2, 2)), "sum"), ("field", "shape")),
            ((np.ones(4), "max"), ("method", "max")),
        ],
    )
    def test_each_retrace_says_what_changed(self, changed, words):
        program = jit(lambda field, method: getattr(field, method)())
        program(np.ones(4), "sum")
        program(*changed)
        (reason,) = program.cache_info().retraces
        assert [word for word in words if word not in reason] == [], reason

    def test_a_plan_is_not_reused_for_another_layout(self):
        program, x = jit(lambda x: x * 2), np.arange(16.0).reshape(4, 4)
        for array in (x, x.T, x[::-1], x.astype(">f8"), np.broadcast_to(x[0], (4, 4))):
            assert_same_values(program(array), array * 2)


@pytest.mark.parametrize("size", [16, 200_000])
def test_eight_threads_share_one_function(size):
    def program(x, step):
        smoothed = x[1:] + x[:-1]
        x[1:] = smoothed[::-1] % 1000 + step
        return x - smoothed.max()

    jitted, barrier = jit(program), threading.Barrier(8)

    def work(number):
        ours, plain = (np.arange(size + number % 2) + number for _ in range(2))
        barrier.wait()
        for _ in range(10):
            assert_same_values(jitted(ours, number % 3), program(plain, number % 3))
        assert_same_values(ours, plain)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_float_sums_repeat_bit_for_bit_on_any_number_of_threads():
    x = np.random.default_rng(0).standard_normal(1_000_000)
    programs = [jit(lambda x: (x * x).sum(), threads=threads) for threads in (1, 2, 3)]
    assert len({program(x) for program in programs * 3}) == 1


class TestResultsBelongToTheCaller:
    def test_views_of_temporaries_survive_later_calls_and_the_plan(self):
        program = jit(lambda x: (x + 1)[::2])
        results = [program(np.full(4, float(n))) for n in range(3)]
        program.cache_clear()
        assert_same_values(results, [[1.0, 1.0], [2.0, 2.0], [3.0, 3.0]])

    def test_a_constant_result_is_new_each_time(self):
        program = jit(lambda: (np.zeros(2), np.array([1.0, 2.0])))
        for result in program():
            result += 7
        assert_same_values(program(), [[0.0, 0.0], [1.0, 2.0]])

    def test_results_alias_where_numpy_would(self):
        def program(x):
            doubled = x * 2
            return x, x[1:].T, x.reshape(-1), x.T.reshape(-1), doubled, doubled[0], doubled

        assert_agrees(program, np.arange(6.0).reshape(2, 3))


def mismatched_shapes(x):
    x += 1
    return x + x[:, 1:]


def mismatched_product(x):
    x += 1
    return x @ x


def mismatched_assignment(x):
    x += 1
    x[0] = x[:, 0]


def index_out_of_range(x):
    x += 1
    return x[2]


def axis_out_of_range(x):
    x += 1
    return x.sum(axis=2)


def impossible_reshape(x):
    x += 1
    return x.reshape(4, 2)


def lossy_update(x):
    x += 1
    x *= 0.5


def maximum_of_nothing(x):
    x += 1
    return x[:0].max()


class TestErrors:
    @pytest.mark.parametrize(
        ("fn", "error_type"),
        [
            (mismatched_shapes, ValueError),
            (mismatched_product, ValueError),
            (mismatched_assignment, ValueError),
            (index_out_of_range, IndexError),
            (axis_out_of_range, np.exceptions.AxisError),
            (impossible_reshape, ValueError),
            (lossy_update, TypeError),
            (maximum_of_nothing, ValueError),
        ],
    )
    @pytest.mark.parametrize("strict", [False, True])
    def test_errors_have_numpys_type_give_the_line_and_write_nothing(self, fn, error_type, strict):
        with pytest.raises(error_type):
            fn(np.zeros((2, 3), int))
        x = np.zeros((2, 3), int)
        with pytest.raises(error_type) as caught:
            ab.jit(fn, strict=strict)(x)
        assert isinstance(caught.value, ab.Error)
        assert names_line(str(caught.value), fn, 2)
        assert not x.any()

    @pytest.mark.parametrize("size", [4, 300_000])
    @pytest.mark.parametrize("bad", [4, -5, 2**40])
    @pytest.mark.parametrize("writes", [False, True])
    def test_an_index_array_is_checked_on_every_call(self, size, bad, writes):
        def gather(x, index):
            return x[index]

        def scatter(x, index):
            x[index] = 1

        fn = scatter if writes else gather
        program, memory, index = jit(fn), np.zeros(12), np.zeros(size, int)
        program(memory[4:8], index)
        index[-1] = bad
        with pytest.raises(IndexError) as caught:
            program(memory[4:8], index)
        assert isinstance(caught.value, ab.Error)
        assert names_line(str(caught.value), fn, 1)
        assert not memory[:4].any() and not memory[8:].any()
        index[-1] = 0
        assert np.array_equal(program(memory[4:8], index), fn(memory[4:8], index))

    @pytest.mark.parametrize(
        "fails", [lambda x, i: x[i], lambda x, i: x[i[0]], lambda x, i: np.linalg.cholesky(x * 1)]
    )
    def test_writes_after_a_failure_do_not_happen(self, fails):
        def program(x, i, later):
            product = later @ later
            result = fails(x, i) * 2
            later[0] = 0
            later[:] = product
            return result

        later = np.ones((3, 3))
        with pytest.raises(ab.Error):
            jit(program)(-np.eye(2), np.array([7, 7]), later)
        assert_same_values(later, np.ones((3, 3)))

    def test_an_error_keeps_numpys_attributes(self):
        with pytest.raises(np.exceptions.AxisError) as caught:
            jit(lambda x: x.sum(3))(np.ones(2))
        assert (caught.value.axis, caught.value.ndim) == (3, 1)

    @pytest.mark.parametrize(
        ("fn", "error_type"),
        [
            (lambda x: np.broadcast_to(x, (2**40, 2**40)).sum(), ValueError),
            (lambda x: np.broadcast_to(x > 0, (2**61,)).any(), MemoryError),
            (lambda x: np.zeros(2**50), MemoryError),
            (lambda x: np.cumsum(np.ones(2**50) * x)[::-1].cumsum()[0], MemoryError),
            (lambda x: [np.empty(2**52).cumsum() for _ in range(300)], MemoryError),
        ],
    )
    def test_impossible_sizes_are_errors(self, fn, error_type):
        with pytest.raises(error_type) as caught:
            jit(fn)(np.ones(1))
        assert isinstance(caught.value, ab.Error)

    def test_a_read_only_argument_is_never_written(self):
        @jit
        def program(x):
            x += 1

        x = np.zeros(3)
        program(x)
        x.flags.writeable = False
        with pytest.raises(ValueError, match="read-only") as caught:
            program(x)
        assert isinstance(caught.value, ab.Error)
        assert_same_values(x, np.ones(3))

    def test_the_users_own_exception_passes_through(self):
        class TooShortError(Exception):
            pass

        @jit
        def program(x):
            if len(x) < 3:
                raise TooShortError
            return x + 1

        with pytest.raises(TooShortError):
            program(np.ones(2))
        assert_same_values(program(np.ones(3)), np.full(3, 2.0))


class TestExplain:
    def test_nothing_is_written_or_assigned(self):
        @jit
        def program(x, fields):
            x += 1
            fields["u"] = x * 2

        x, fields = np.zeros(3), {"u": None}
        program.explain(x, fields)
        assert_same_values(x, np.zeros(3))
        assert fields["u"] is None

    def test_an_elementwise_chain_is_one_kernel(self):
        report = jit(lambda x, y: np.sqrt(x * x + y * y) / 2).explain(np.ones(99), np.ones(99))
        assert (report.kernels, report.partitions, report.streams, report.events) == (1, 1, 1, 0)
        assert report.fallbacks == []
        assert "kernel" in str(report)

    def test_a_temporary_between_products_lives_in_the_arena(self):
        x = np.ones((64, 64))
        report = jit(lambda x: (x @ x) @ x).explain(x)
        assert report.arena_bytes >= report.lower_bound_bytes >= x.nbytes
