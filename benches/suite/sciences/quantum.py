"""A state-vector simulator running a variational circuit, in terse tensor notation."""

from functools import reduce

import numpy as np

from benches.suite.program import Program

I2 = np.eye(2, dtype=complex)
X = np.array([[0, 1], [1, 0]], dtype=complex)
Y = np.array([[0, -1j], [1j, 0]])
Z = np.diag([1.0 + 0j, -1.0])
H = (X + Z) / np.sqrt(2)
CNOT = (np.kron((I2 + Z) / 2, I2) + np.kron((I2 - Z) / 2, X)).reshape(2, 2, 2, 2)


def rot(P, t):
    return np.cos(t / 2) * I2 - 1j * np.sin(t / 2) * P


def apply1(psi, U, q):
    return np.einsum("ab,ibj->iaj", U, psi.reshape(2**q, 2, -1)).reshape(psi.shape)


def apply2(psi, U, a, b):
    return np.moveaxis(np.tensordot(U, psi, axes=([2, 3], [a, b])), (0, 1), (a, b))


def quantum_circuit(theta):
    _, n, _ = theta.shape
    psi = np.zeros((2,) * n, dtype=np.complex128)
    psi[(0,) * n] = 1
    psi = reduce(lambda s, q: apply1(s, H, q), range(n), psi)
    for layer in theta:
        for q, (a, b) in enumerate(layer):
            psi = apply1(psi, rot(Z, b) @ rot(Y, a), q)
        for q in range(n - 1):
            psi = apply2(psi, CNOT, q, q + 1)
    p = np.abs(psi.ravel()) ** 2
    spins = 1 - 2 * ((np.arange(2**n)[:, None] >> np.arange(n)[::-1]) & 1)
    zz = p @ (spins[:, :-1] * spins[:, 1:]).sum(1)
    x = sum(np.vdot(psi, apply1(psi, X, q)).real for q in range(n))
    return -zz - 0.5 * x, p


def arguments(n):
    return (np.random.default_rng(0).uniform(0, np.pi, (3, n, 2)),)


PROGRAM = Program(quantum_circuit, "other", arguments, small=6, large=16)
