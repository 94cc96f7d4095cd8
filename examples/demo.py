"""Simulate flow in a box with a sliding lid, in plain NumPy and under `ab.jit`, and compare."""

import time
from collections.abc import Callable

import numpy as np

import anabranch as ab

POINTS = 257
STEPS = 60
ROUNDS = 3
PRESSURE_SWEEPS = 20
VISCOSITY = 0.01
DX = 1 / (POINTS - 1)
DT = 0.2 * DX**2 / VISCOSITY


def d_dx(field: np.ndarray) -> np.ndarray:
    return (field[1:-1, 2:] - field[1:-1, :-2]) / (2 * DX)


def d_dy(field: np.ndarray) -> np.ndarray:
    return (field[2:, 1:-1] - field[:-2, 1:-1]) / (2 * DX)


def neighbours(field: np.ndarray) -> np.ndarray:
    return field[1:-1, 2:] + field[1:-1, :-2] + field[2:, 1:-1] + field[:-2, 1:-1]


def transport(field: np.ndarray, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    diffusion = VISCOSITY / DX**2 * (neighbours(field) - 4 * field[1:-1, 1:-1])
    return diffusion - u[1:-1, 1:-1] * d_dx(field) - v[1:-1, 1:-1] * d_dy(field)


def step(u: np.ndarray, v: np.ndarray, p: np.ndarray, dt: float) -> None:
    """Advance the velocity (u, v) and the pressure p by one time step, in place."""
    source = (d_dx(u) + d_dy(v)) / dt - d_dx(u) ** 2 - 2 * d_dy(u) * d_dx(v) - d_dy(v) ** 2
    for _ in range(PRESSURE_SWEEPS):
        p[1:-1, 1:-1] = (neighbours(p) - DX**2 * source) / 4
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0
    du = transport(u, u, v) - d_dx(p)
    dv = transport(v, u, v) - d_dy(p)
    u[1:-1, 1:-1] += dt * du
    v[1:-1, 1:-1] += dt * dv


def initial_state() -> list[np.ndarray]:
    """A gentle vortex under a lid that moves at unit speed."""
    y, x = np.pi * np.mgrid[0 : 1 : POINTS * 1j, 0 : 1 : POINTS * 1j]
    u = -0.1 * np.sin(x) ** 2 * np.sin(2 * y)
    v = 0.1 * np.sin(2 * x) * np.sin(y) ** 2
    u[-1, :] = 1
    return [u, v, np.zeros_like(u)]


def simulate(advance: Callable[..., None], steps: int) -> tuple[list[np.ndarray], float]:
    state = initial_state()
    start = time.perf_counter()
    for _ in range(steps):
        advance(*state, DT)
    return state, time.perf_counter() - start


def main() -> None:
    fast_step = ab.jit(step, strict=True)

    print(f"Cavity flow on a {POINTS} x {POINTS} grid, {STEPS} time steps")
    _, first_seconds = simulate(fast_step, 1)
    # The best of a few alternating rounds, since whichever runs first also warms up the allocator.
    plain_seconds = fast_seconds = np.inf
    for _ in range(ROUNDS):
        expected, seconds = simulate(step, STEPS)
        plain_seconds = min(plain_seconds, seconds)
        actual, seconds = simulate(fast_step, STEPS)
        fast_seconds = min(fast_seconds, seconds)
    print(f"  NumPy       {plain_seconds:.3f} s")
    print(f"  ab.jit      {fast_seconds:.3f} s, {plain_seconds / fast_seconds:.1f}x NumPy's speed")
    print(f"  first call  {first_seconds:.3f} s, paid once to trace and compile")

    for name, ours, theirs in zip("uvp", actual, expected, strict=True):
        if not np.array_equal(ours, theirs):
            raise SystemExit(f"{name} differs from NumPy's by up to {np.abs(ours - theirs).max()}")
    print("Velocity and pressure equal NumPy's exactly.\n")
    print(fast_step.explain(*actual, DT))


if __name__ == "__main__":
    main()
