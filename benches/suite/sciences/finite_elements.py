"""Linear triangles for Poisson's equation, translated line by line from MATLAB."""

import numpy as np

from benches.suite.program import Program


def finite_elements(p, t, bnd, maxit):
    N = np.size(p, 0)
    NT = np.size(t, 0)

    # Edge vectors and areas
    ve = np.zeros((NT, 2, 3))
    ve[:, :, 0] = p[t[:, 2], :] - p[t[:, 1], :]
    ve[:, :, 1] = p[t[:, 0], :] - p[t[:, 2], :]
    ve[:, :, 2] = p[t[:, 1], :] - p[t[:, 0], :]
    area = 0.5 * np.abs(-ve[:, 0, 2] * ve[:, 1, 1] + ve[:, 1, 2] * ve[:, 0, 1])

    # Triplets of the stiffness matrix
    ii = np.zeros(9 * NT, dtype=int)
    jj = np.zeros(9 * NT, dtype=int)
    sA = np.zeros(9 * NT)
    index = 0
    for i in range(0, 3):
        for j in range(0, 3):
            ii[index : index + NT] = t[:, i]
            jj[index : index + NT] = t[:, j]
            sA[index : index + NT] = np.sum(ve[:, :, i] * ve[:, :, j], axis=1) / (4 * area)
            index = index + NT

    # Load vector, by accumarray
    mid = (p[t[:, 0], :] + p[t[:, 1], :] + p[t[:, 2], :]) / 3
    f = np.multiply(np.exp(mid[:, 0]), np.sin(np.pi * mid[:, 1]))
    b = np.bincount(t.flatten("F"), np.tile(f * area / 3, 3), N)
    D = np.bincount(ii[ii == jj], sA[ii == jj], N)

    # pcg on the free nodes
    free = np.setdiff1d(np.arange(0, N), bnd)
    u = np.zeros((N, 1))
    r = np.zeros((N, 1))
    r[free, 0] = b[free]
    z = r / D.reshape(-1, 1)
    d = z.copy()
    rho = (r.T @ z).item()
    k = 0
    while k < maxit and np.linalg.norm(r) > 1e-10 * np.linalg.norm(b):
        q = np.bincount(ii, sA * d[jj, 0], N).reshape(N, 1)
        q[bnd] = 0
        alpha = rho / (d.T @ q).item()
        u = u + alpha * d
        r = r - alpha * q
        z = r / D.reshape(-1, 1)
        rho_old = rho
        rho = (r.T @ z).item()
        d = z + (rho / rho_old) * d
        k = k + 1
    return u, k


def arguments(n):
    p = np.mgrid[0 : 1 : n * 1j, 0 : 1 : n * 1j].reshape(2, -1).T.copy()
    c = np.arange(n * n).reshape(n, n)[:-1, :-1].ravel()
    t = np.r_[np.c_[c, c + n, c + n + 1], np.c_[c, c + n + 1, c + 1]]
    return p, t, np.flatnonzero(((p == 0) | (p == 1)).any(axis=1)), 20


PROGRAM = Program(finite_elements, "other", arguments, small=16, large=200)
