"""A 100-operation function without loops, so that no kernel is simply a repeat of another."""

import numpy as np


def hundred_operations(u: np.ndarray, v: np.ndarray, dt: float) -> np.floating:
    """The comments count array operations so far. Views are not counted."""
    du = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]  # 5
    dv = v[2:, 1:-1] + v[:-2, 1:-1] + v[1:-1, 2:] + v[1:-1, :-2] - 4 * v[1:-1, 1:-1]  # 10
    reaction = u[1:-1, 1:-1] * v[1:-1, 1:-1] ** 2  # 12
    u[1:-1, 1:-1] += dt * (0.16 * du - reaction + 0.04 * (1 - u[1:-1, 1:-1]))  # 19
    v[1:-1, 1:-1] += dt * (0.08 * dv + reaction - 0.1 * v[1:-1, 1:-1])  # 25
    u[0], u[-1], u[:, 0], u[:, -1] = u[1], u[-2], u[:, 1], u[:, -2]  # 29
    v[0], v[-1], v[:, 0], v[:, -1] = v[1], v[-2], v[:, 1], v[:, -2]  # 33
    speed = np.sqrt(u * u + v * v)  # 37
    centred = speed - speed.mean(axis=1, keepdims=True)  # 39
    normalised = centred / np.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-5)  # 44
    gate = 0.5 * normalised * (1 + np.tanh(0.8 * (normalised + 0.045 * normalised**3)))  # 52
    weights = np.exp(gate - gate.max(axis=0))  # 55
    weights /= weights.sum(axis=0)  # 57
    mixed = weights.T @ (u - v)  # 59
    limited = np.where(np.abs(mixed) > 0.5, 0.5 * np.sign(mixed), mixed)  # 64
    slope_x = (limited[1:, 1:] - limited[1:, :-1]) / dt  # 66
    slope_y = (limited[1:, 1:] - limited[:-1, 1:]) / dt  # 68
    roughness = np.log(1 + slope_x**2 + slope_y**2)  # 73
    wave = np.sin(3 * slope_x) * np.cos(2 * slope_y) - 0.1 * roughness  # 80
    u[1:, 1:] -= dt * np.minimum(np.maximum(wave, -1), 1)  # 84
    v[1:, 1:] *= 1 / (1 + dt * roughness)  # 88
    energy = (0.5 * (u**2 + v**2)).sum()  # 93
    return energy / (1 + np.abs(wave).max()) + (roughness * wave).sum()  # 100
