"""JAX versions, with functional updates and rolled time loops.

Each takes the arguments of its NumPy original, and returns one tuple: the new values of the
arguments that the original updates in place, followed by the original's results.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import erf

from benches.suite.elementwise import EARTH_RADIUS_KM
from benches.suite.stencils import lax_friedrichs, momentum_change, pressure_source

jax.config.update("jax_enable_x64", True)

Arrays = tuple[Array, ...]


def repeat(count: int, step: Callable[..., Arrays], *state: Any) -> Arrays:
    return jax.lax.fori_loop(0, count, lambda _, carried: step(*carried), state)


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
) -> Arrays:
    def step(u: Array, v: Array, p: Array) -> Arrays:
        b = pressure_source(u, v, dt, dx, rho)

        def sweep(p: Array) -> Arrays:
            neighbours = p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1]
            p = p.at[1:-1, 1:-1].set((neighbours - dx**2 * b) / 4)
            p = p.at[:, -1].set(p[:, -2])
            p = p.at[0, :].set(p[1, :])
            p = p.at[:, 0].set(p[:, 1])
            return (p.at[-1, :].set(0),)

        (p,) = repeat(sweeps, sweep, p)
        du = momentum_change(u, u, v, dx, nu) - (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * rho * dx)
        dv = momentum_change(v, u, v, dx, nu) - (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * rho * dx)
        return add_inside(u, dt * du).at[-1, :].set(1), add_inside(v, dt * dv), p

    return repeat(steps, step, u, v, p)


def add_inside(field: Array, change: Array) -> Array:
    """Add to all but the boundary. `.at[].add` would be a scatter, which XLA runs more slowly."""
    return field + jnp.pad(change, 1)


def heat_3d(temperature: Array, alpha: float, steps: int) -> Arrays:
    def step(field: Array) -> Arrays:
        laplacian = (
            field[2:, 1:-1, 1:-1]
            + field[:-2, 1:-1, 1:-1]
            + field[1:-1, 2:, 1:-1]
            + field[1:-1, :-2, 1:-1]
            + field[1:-1, 1:-1, 2:]
            + field[1:-1, 1:-1, :-2]
            - 6 * field[1:-1, 1:-1, 1:-1]
        )
        return (add_inside(field, alpha * laplacian),)

    return repeat(steps, step, temperature)


def fdtd_2d(ez: Array, hx: Array, hy: Array, permittivity: Array, dt: float, steps: int) -> Arrays:
    def step(ez: Array, hx: Array, hy: Array) -> Arrays:
        hx = hx - dt * (ez[:, 1:] - ez[:, :-1])
        hy = hy + dt * (ez[1:, :] - ez[:-1, :])
        curl = (hy[1:, 1:-1] - hy[:-1, 1:-1]) - (hx[1:-1, 1:] - hx[1:-1, :-1])
        return add_inside(ez, dt / permittivity[1:-1, 1:-1] * curl), hx, hy

    return repeat(steps, step, ez, hx, hy)


def jacobi_2d(a: Array, b: Array, steps: int) -> Arrays:
    def average(a: Array) -> Array:
        return 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])

    def step(a: Array, b: Array) -> Arrays:
        b = b.at[1:-1, 1:-1].set(average(a))
        return a.at[1:-1, 1:-1].set(average(b)), b

    return repeat(steps, step, a, b)


def shallow_water(h: Array, hu: Array, hv: Array, g: float, ratio: float, steps: int) -> Arrays:
    def step(h: Array, hu: Array, hv: Array) -> Arrays:
        pressure = 0.5 * g * h**2
        cross = hu * hv / h
        return (
            h.at[1:-1, 1:-1].set(lax_friedrichs(h, hu, hv, ratio)),
            hu.at[1:-1, 1:-1].set(lax_friedrichs(hu, hu**2 / h + pressure, cross, ratio)),
            hv.at[1:-1, 1:-1].set(lax_friedrichs(hv, cross, hv**2 / h + pressure, ratio)),
        )

    return repeat(steps, step, h, hu, hv)


def gray_scott(u: Array, v: Array, feed: float, kill: float, steps: int) -> Arrays:
    def laplacian(field: Array) -> Array:
        return (
            jnp.roll(field, 1, axis=0)
            + jnp.roll(field, -1, axis=0)
            + jnp.roll(field, 1, axis=1)
            + jnp.roll(field, -1, axis=1)
            - 4 * field
        )

    def step(u: Array, v: Array) -> Arrays:
        reaction = u * v * v
        return (
            u + (0.16 * laplacian(u) - reaction + feed * (1 - u)),
            v + (0.08 * laplacian(v) + reaction - (feed + kill) * v),
        )

    return repeat(steps, step, u, v)


def black_scholes(
    spot: Array, strike: Array, years: Array, rate: float, volatility: float
) -> Arrays:
    def normal_cdf(x: Array) -> Array:
        return 0.5 + 0.5 * erf(x / jnp.sqrt(2.0))

    spread = volatility * jnp.sqrt(years)
    d1 = (jnp.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    d2 = d1 - spread
    discounted = strike * jnp.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d2)
    return call, call - spot + discounted


def haversine(latitude1: Array, longitude1: Array, latitude2: Array, longitude2: Array) -> Arrays:
    phi1, phi2 = jnp.radians(latitude1), jnp.radians(latitude2)
    delta = jnp.radians(longitude2 - longitude1)
    a = jnp.sin((phi2 - phi1) / 2) ** 2 + jnp.cos(phi1) * jnp.cos(phi2) * jnp.sin(delta / 2) ** 2
    return (2 * EARTH_RADIUS_KM * jnp.arctan2(jnp.sqrt(a), jnp.sqrt(1 - a)),)


def adam_update(
    weights: Array, mean: Array, variance: Array, gradient: Array, rate: float, decay: float
) -> Arrays:
    mean = 0.9 * mean + 0.1 * gradient
    variance = 0.999 * variance + 0.001 * gradient**2
    return weights - rate * (mean / (jnp.sqrt(variance) + 1e-8) + decay * weights), mean, variance


def hodgkin_huxley(
    voltage: Array, m: Array, h: Array, n: Array, current: Array, dt: float, steps: int
) -> Arrays:
    def step(voltage: Array, m: Array, h: Array, n: Array) -> Arrays:
        alpha_m = 0.1 * (voltage + 40) / (1 - jnp.exp(-(voltage + 40) / 10))
        beta_m = 4 * jnp.exp(-(voltage + 65) / 18)
        alpha_h = 0.07 * jnp.exp(-(voltage + 65) / 20)
        beta_h = 1 / (1 + jnp.exp(-(voltage + 35) / 10))
        alpha_n = 0.01 * (voltage + 55) / (1 - jnp.exp(-(voltage + 55) / 10))
        beta_n = 0.125 * jnp.exp(-(voltage + 65) / 80)
        m = m + dt * (alpha_m * (1 - m) - beta_m * m)
        h = h + dt * (alpha_h * (1 - h) - beta_h * h)
        n = n + dt * (alpha_n * (1 - n) - beta_n * n)
        sodium = 120 * m**3 * h * (voltage - 50)
        potassium = 36 * n**4 * (voltage + 77)
        return voltage + dt * (current - sodium - potassium - 0.3 * (voltage + 54.4)), m, h, n

    return repeat(steps, step, voltage, m, h, n)


def conjugate_gradients(matrix: Array, b: Array, iterations: int) -> Arrays:
    def step(x: Array, residual: Array, direction: Array, norm: Array) -> Arrays:
        product = matrix @ direction
        alpha = norm / (direction @ product)
        residual = residual - alpha * product
        new_norm = residual @ residual
        return x + alpha * direction, residual, residual + (new_norm / norm) * direction, new_norm

    return repeat(iterations, step, jnp.zeros_like(b), b, b, b @ b)[:1]


def n_body(
    position: Array, velocity: Array, mass: Array, softening: float, dt: float, steps: int
) -> Arrays:
    def step(position: Array, velocity: Array) -> Arrays:
        separation = position[jnp.newaxis, :, :] - position[:, jnp.newaxis, :]
        distance_squared = (separation**2).sum(axis=2) + softening**2
        pull = mass * distance_squared**-1.5
        velocity = velocity + dt * (separation * pull[:, :, jnp.newaxis]).sum(axis=1)
        return position + dt * velocity, velocity

    return repeat(steps, step, position, velocity)


def k_means(centroids: Array, points: Array, iterations: int) -> Arrays:
    def step(centroids: Array, _: Array) -> Arrays:
        distances = ((points[:, jnp.newaxis, :] - centroids[jnp.newaxis, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        members = (labels[:, jnp.newaxis] == jnp.arange(len(centroids))).astype(points.dtype)
        counts = jnp.maximum(members.sum(axis=0), 1)
        return members.T @ points / counts[:, jnp.newaxis], labels

    return repeat(iterations, step, centroids, jnp.zeros(len(points), dtype=int))


def softmax(x: Array) -> Arrays:
    return (jax.nn.softmax(x),)


def layer_norm(x: Array, gain: Array, bias: Array) -> Arrays:
    mean = x.mean(axis=-1, keepdims=True)
    variance = x.var(axis=-1, keepdims=True)
    return (gain * (x - mean) / jnp.sqrt(variance + 1e-5) + bias,)


def mlp_training_step(
    w1: Array, b1: Array, w2: Array, b2: Array, x: Array, targets: Array, rate: float
) -> Arrays:
    hidden = jnp.maximum(x @ w1 + b1, 0)
    probabilities = jax.nn.softmax(hidden @ w2 + b2)
    loss = -(targets * jnp.log(probabilities)).sum() / len(x)
    output_error = (probabilities - targets) / len(x)
    hidden_error = (output_error @ w2.T) * (hidden > 0)
    return (
        w1 - rate * (x.T @ hidden_error),
        b1 - rate * hidden_error.sum(axis=0),
        w2 - rate * (hidden.T @ output_error),
        b2 - rate * output_error.sum(axis=0),
        loss,
    )


def attention(queries: Array, keys: Array, values: Array) -> Arrays:
    scores = queries @ keys.transpose(0, 2, 1) / queries.shape[-1] ** 0.5
    return (jax.nn.softmax(scores) @ values,)
