"""Two-dimensional turbulence by a pseudo-spectral method, from the cells of a notebook."""

import numpy as np
from numpy import pi
from numpy.fft import fftfreq, irfft2, rfft2, rfftfreq

from benches.suite.program import Program


def turbulence(w0, nu, dt, t_end):
    N = w0.shape[0]
    L = 2 * pi
    kx = 2 * pi * fftfreq(N, d=L / N)
    ky = 2 * pi * rfftfreq(N, d=L / N)
    KX, KY = np.meshgrid(kx, ky, indexing="ij")
    K2 = KX**2 + KY**2
    K2_inv = np.divide(1.0, K2, out=np.zeros_like(K2), where=K2 != 0)
    dealias = (abs(KX) < 2 / 3 * kx.max()) & (abs(KY) < 2 / 3 * ky.max())

    def rhs(w_hat):
        psi_hat = w_hat * K2_inv
        u, v = irfft2(1j * KY * psi_hat), irfft2(-1j * KX * psi_hat)
        wx, wy = irfft2(1j * KX * w_hat), irfft2(1j * KY * w_hat)
        return -rfft2(u * wx + v * wy) * dealias - nu * K2 * w_hat

    w_hat = rfft2(w0)
    t = 0.0
    while t < t_end:
        k1 = rhs(w_hat)
        k2 = rhs(w_hat + dt / 2 * k1)
        k3 = rhs(w_hat + dt / 2 * k2)
        k4 = rhs(w_hat + dt * k3)
        w_hat = w_hat + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        t += dt

    # The energy spectrum, summed over shells
    E = 0.5 * (w_hat * w_hat.conj()).real * K2_inv / N**4
    shell = np.round(np.sqrt(K2)).astype(int)
    spectrum = np.bincount(shell.ravel(), weights=E.ravel())[: N // 2]
    return irfft2(w_hat), spectrum


def arguments(N):
    return np.random.default_rng(0).standard_normal((N, N)), 1e-3, 0.01, 0.045


PROGRAM = Program(turbulence, "other", arguments, small=32, large=256)
