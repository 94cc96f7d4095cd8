"""Finite-difference time steppers.

Every field starts away from zero: a front spreading into zeros leaves a band of subnormals.
"""

import numpy as np

from benches.suite.program import Arguments, Array, Program


def pressure_source(u: Array, v: Array, dt: float, dx: float, rho: float) -> Array:
    du_dx = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx)
    du_dy = (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * dx)
    dv_dx = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * dx)
    dv_dy = (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dx)
    return rho * ((du_dx + dv_dy) / dt - du_dx**2 - 2 * du_dy * dv_dx - dv_dy**2)


def momentum_change(field: Array, u: Array, v: Array, dx: float, nu: float) -> Array:
    centre = field[1:-1, 1:-1]
    advection = (
        u[1:-1, 1:-1] * (centre - field[1:-1, :-2]) + v[1:-1, 1:-1] * (centre - field[:-2, 1:-1])
    ) / dx
    neighbours = field[1:-1, 2:] + field[1:-1, :-2] + field[2:, 1:-1] + field[:-2, 1:-1]
    return nu / dx**2 * (neighbours - 4 * centre) - advection


def cavity_flow(
    u: Array,
    v: Array,
    p: Array,
    dt: float,
    dx: float,
    rho: float,
    nu: float,
    steps: int,
    sweeps: int,
) -> None:
    """Incompressible Navier-Stokes in a square box with a sliding lid."""
    for _ in range(steps):
        b = pressure_source(u, v, dt, dx, rho)
        for _ in range(sweeps):
            pn = p.copy()
            p[1:-1, 1:-1] = (
                pn[1:-1, 2:] + pn[1:-1, :-2] + pn[2:, 1:-1] + pn[:-2, 1:-1] - dx**2 * b
            ) / 4
            p[:, -1] = p[:, -2]
            p[0, :] = p[1, :]
            p[:, 0] = p[:, 1]
            p[-1, :] = 0
        du = momentum_change(u, u, v, dx, nu) - (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * rho * dx)
        dv = momentum_change(v, u, v, dx, nu) - (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * rho * dx)
        u[1:-1, 1:-1] += dt * du
        v[1:-1, 1:-1] += dt * dv
        u[-1, :] = 1


def cavity_flow_arguments(n: int) -> Arguments:
    y, x = np.pi * np.mgrid[0 : 1 : n * 1j, 0 : 1 : n * 1j]
    u = -0.1 * np.sin(x) ** 2 * np.sin(2 * y)
    v = 0.1 * np.sin(2 * x) * np.sin(y) ** 2
    dx, nu = 2 / (n - 1), 0.1
    return u, v, np.zeros((n, n)), 0.1 * dx**2 / nu, dx, 1.0, nu, 3, 10


def heat_3d(temperature: Array, alpha: float, steps: int) -> None:
    """Explicit diffusion in a cube whose faces are held at fixed temperatures."""
    for _ in range(steps):
        temperature[1:-1, 1:-1, 1:-1] += alpha * (
            temperature[2:, 1:-1, 1:-1]
            + temperature[:-2, 1:-1, 1:-1]
            + temperature[1:-1, 2:, 1:-1]
            + temperature[1:-1, :-2, 1:-1]
            + temperature[1:-1, 1:-1, 2:]
            + temperature[1:-1, 1:-1, :-2]
            - 6 * temperature[1:-1, 1:-1, 1:-1]
        )


def heat_3d_arguments(n: int) -> Arguments:
    return np.random.default_rng(0).uniform(280, 320, (n, n, n)), 0.125, 6


def fdtd_2d(ez: Array, hx: Array, hy: Array, permittivity: Array, dt: float, steps: int) -> None:
    """Yee's scheme for transverse magnetic waves in a conducting box."""
    for _ in range(steps):
        hx -= dt * (ez[:, 1:] - ez[:, :-1])
        hy += dt * (ez[1:, :] - ez[:-1, :])
        curl = (hy[1:, 1:-1] - hy[:-1, 1:-1]) - (hx[1:-1, 1:] - hx[1:-1, :-1])
        ez[1:-1, 1:-1] += dt / permittivity[1:-1, 1:-1] * curl


def fdtd_2d_arguments(n: int) -> Arguments:
    random = np.random.default_rng(0)
    ez = np.pad(random.standard_normal((n - 2, n - 2)), 1)
    return ez, np.zeros((n, n - 1)), np.zeros((n - 1, n)), random.uniform(1, 4, (n, n)), 0.5, 8


def jacobi_2d(a: Array, b: Array, steps: int) -> None:
    """Five-point relaxation, back and forth between two grids."""
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (
            a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1]
        )
        a[1:-1, 1:-1] = 0.2 * (
            b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1]
        )


def jacobi_2d_arguments(n: int) -> Arguments:
    a = np.random.default_rng(0).uniform(1, 2, (n, n))
    return a, a.copy(), 8


def lax_friedrichs(field: Array, flux_x: Array, flux_y: Array, ratio: float) -> Array:
    average = 0.25 * (field[1:-1, 2:] + field[1:-1, :-2] + field[2:, 1:-1] + field[:-2, 1:-1])
    outflow = flux_x[1:-1, 2:] - flux_x[1:-1, :-2] + flux_y[2:, 1:-1] - flux_y[:-2, 1:-1]
    return average - 0.5 * ratio * outflow


def shallow_water(h: Array, hu: Array, hv: Array, g: float, ratio: float, steps: int) -> None:
    """The non-linear shallow-water equations in conservation form; `ratio` is dt / dx."""
    for _ in range(steps):
        pressure = 0.5 * g * h**2
        cross = hu * hv / h
        new_h = lax_friedrichs(h, hu, hv, ratio)
        new_hu = lax_friedrichs(hu, hu**2 / h + pressure, cross, ratio)
        new_hv = lax_friedrichs(hv, cross, hv**2 / h + pressure, ratio)
        h[1:-1, 1:-1] = new_h
        hu[1:-1, 1:-1] = new_hu
        hv[1:-1, 1:-1] = new_hv


def shallow_water_arguments(n: int) -> Arguments:
    y, x = np.mgrid[-1 : 1 : n * 1j, -1 : 1 : n * 1j]
    h = 1 + 0.2 * np.exp(-10 * (x**2 + y**2))
    return h, 0.1 * h, 0.05 * h, 9.81, 0.1, 4


def periodic_laplacian(field: Array) -> Array:
    return (
        np.roll(field, 1, axis=0)
        + np.roll(field, -1, axis=0)
        + np.roll(field, 1, axis=1)
        + np.roll(field, -1, axis=1)
        - 4 * field
    )


def gray_scott(u: Array, v: Array, feed: float, kill: float, steps: int) -> None:
    """Reaction and diffusion of two chemicals on a torus."""
    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * periodic_laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * periodic_laplacian(v) + reaction - (feed + kill) * v


def gray_scott_arguments(n: int) -> Arguments:
    # These rates sustain the reaction. Under many others v dies out, down through the subnormals.
    random = np.random.default_rng(0)
    return random.uniform(0.4, 0.6, (n, n)), random.uniform(0.2, 0.3, (n, n)), 0.06, 0.058, 6


PROGRAMS = (
    Program(cavity_flow, "stencil", cavity_flow_arguments, small=41, large=700, state_count=3),
    Program(heat_3d, "stencil", heat_3d_arguments, small=20, large=120, state_count=1),
    Program(fdtd_2d, "stencil", fdtd_2d_arguments, small=64, large=1200, state_count=3),
    Program(jacobi_2d, "stencil", jacobi_2d_arguments, small=64, large=1200, state_count=2),
    Program(shallow_water, "stencil", shallow_water_arguments, small=64, large=1000, state_count=3),
    Program(gray_scott, "stencil", gray_scott_arguments, small=64, large=1000, state_count=2),
)
