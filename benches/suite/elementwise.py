"""Formulas applied to each element of long arrays."""

import numpy as np
from scipy.special import erf

from benches.suite.program import Arguments, Array, Program

EARTH_RADIUS_KM = 6371.0


def normal_cdf(x: Array) -> Array:
    return 0.5 + 0.5 * erf(x / np.sqrt(2.0))


def black_scholes(
    spot: Array, strike: Array, years: Array, rate: float, volatility: float
) -> tuple[Array, Array]:
    """Prices of European call and put options."""
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    d2 = d1 - spread
    discounted = strike * np.exp(-rate * years)
    call = spot * normal_cdf(d1) - discounted * normal_cdf(d2)
    put = call - spot + discounted
    return call, put


def black_scholes_arguments(n: int) -> Arguments:
    random = np.random.default_rng(0)
    spot, strike = random.uniform(50, 150, n), random.uniform(50, 150, n)
    return spot, strike, random.uniform(0.25, 3, n), 0.03, 0.25


def haversine(latitude1: Array, longitude1: Array, latitude2: Array, longitude2: Array) -> Array:
    """Great-circle distances between pairs of places given in degrees."""
    phi1, phi2 = np.radians(latitude1), np.radians(latitude2)
    delta = np.radians(longitude2 - longitude1)
    a = np.sin((phi2 - phi1) / 2) ** 2 + np.cos(phi1) * np.cos(phi2) * np.sin(delta / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arctan2(np.sqrt(a), np.sqrt(1 - a))


def haversine_arguments(n: int) -> Arguments:
    random = np.random.default_rng(0)
    return tuple(random.uniform(-limit, limit, n) for limit in (70, 80, 70, 80))


def adam_update(
    weights: Array, mean: Array, variance: Array, gradient: Array, rate: float, decay: float
) -> None:
    """One step of the Adam optimiser with weight decay."""
    mean *= 0.9
    mean += 0.1 * gradient
    variance *= 0.999
    variance += 0.001 * gradient**2
    weights -= rate * (mean / (np.sqrt(variance) + 1e-8) + decay * weights)


def adam_update_arguments(n: int) -> Arguments:
    weights, gradient = np.random.default_rng(0).standard_normal((2, n))
    return weights.copy(), np.zeros(n), np.ones(n), gradient.copy(), 1e-3, 1e-2


def hodgkin_huxley(
    voltage: Array, m: Array, h: Array, n: Array, current: Array, dt: float, steps: int
) -> None:
    """Euler steps for a population of unconnected neurons, in millivolts and milliseconds."""
    for _ in range(steps):
        alpha_m = 0.1 * (voltage + 40) / (1 - np.exp(-(voltage + 40) / 10))
        beta_m = 4 * np.exp(-(voltage + 65) / 18)
        alpha_h = 0.07 * np.exp(-(voltage + 65) / 20)
        beta_h = 1 / (1 + np.exp(-(voltage + 35) / 10))
        alpha_n = 0.01 * (voltage + 55) / (1 - np.exp(-(voltage + 55) / 10))
        beta_n = 0.125 * np.exp(-(voltage + 65) / 80)
        m += dt * (alpha_m * (1 - m) - beta_m * m)
        h += dt * (alpha_h * (1 - h) - beta_h * h)
        n += dt * (alpha_n * (1 - n) - beta_n * n)
        sodium = 120 * m**3 * h * (voltage - 50)
        potassium = 36 * n**4 * (voltage + 77)
        voltage += dt * (current - sodium - potassium - 0.3 * (voltage + 54.4))


def hodgkin_huxley_arguments(count: int) -> Arguments:
    random = np.random.default_rng(0)
    gates = (np.full(count, resting) for resting in (0.05, 0.6, 0.32))
    return random.uniform(-70, -60, count), *gates, random.uniform(0, 20, count), 0.01, 3


PROGRAMS = (
    Program(black_scholes, "elementwise", black_scholes_arguments, small=2000, large=1_500_000),
    Program(haversine, "elementwise", haversine_arguments, small=2000, large=1_500_000),
    Program(
        adam_update,
        "elementwise",
        adam_update_arguments,
        small=2000,
        large=6_000_000,
        state_count=3,
    ),
    Program(
        hodgkin_huxley,
        "elementwise",
        hodgkin_huxley_arguments,
        small=2000,
        large=700_000,
        state_count=4,
    ),
)
