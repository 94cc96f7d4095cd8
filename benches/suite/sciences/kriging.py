"""A variogram fitted to borehole samples, then ordinary kriging onto a grid."""

import numpy as np

from benches.suite.program import Program


def spherical(h, nugget, sill, a):
    gamma = np.piecewise(
        h, [h <= a, h > a], [lambda x: 1.5 * x / a - 0.5 * (x / a) ** 3, lambda x: 1.0]
    )
    return np.where(h == 0, 0.0, nugget + sill * gamma)


def empirical_variogram(dist, z, edges):
    upper = np.triu(np.ones(dist.shape, dtype=bool), 1)
    lag = dist[upper]
    semivariance = 0.5 * np.subtract.outer(z, z)[upper] ** 2
    which = np.digitize(lag, edges)
    return np.array([semivariance[which == k].mean() for k in range(1, len(edges))])


def kriging(x, y, z, resolution, nugget=0.2):
    assert x.shape == y.shape == z.shape, "one value per location"
    n = x.size
    dist = np.hypot(x[:, None] - x[None, :], y[:, None] - y[None, :])

    edges = np.linspace(0, dist.max() / 2, 9)
    lags = (edges[1:] + edges[:-1]) / 2
    observed = empirical_variogram(dist, z, edges)
    sill = np.var(z)
    best_error, best_range = np.inf, edges[-1]
    for a in edges[2:]:
        error = np.mean((spherical(lags, nugget, sill, a) - observed) ** 2)
        if error < best_error:
            best_error, best_range = error, a

    K = np.block(
        [
            [spherical(dist, nugget, sill, best_range), np.ones((n, 1))],
            [np.ones((1, n)), np.zeros((1, 1))],
        ]
    )
    gx, gy = np.meshgrid(
        np.linspace(x.min(), x.max(), resolution), np.linspace(y.min(), y.max(), resolution)
    )
    targets = np.column_stack((gx.ravel(), gy.ravel()))
    d0 = np.sqrt(((np.c_[x, y][:, None, :] - targets[None, :, :]) ** 2).sum(-1))
    rhs = np.vstack((spherical(d0, nugget, sill, best_range), np.ones(len(targets))))
    w = np.linalg.solve(K, rhs)
    estimate = z.dot(w[:-1]).reshape(gx.shape)
    variance = np.einsum("ij,ij->j", w, rhs).reshape(gx.shape)
    return estimate, variance


def arguments(n):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(0, 100, (2, n))
    return x, y, np.sin(x / 15) + np.cos(y / 20) + rng.normal(0, 0.3, n), n // 3


PROGRAM = Program(kriging, "other", arguments, small=45, large=300)
