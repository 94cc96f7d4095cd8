"""One Baum-Welch step and Viterbi decoding in log space, as in a speech course."""

import numpy as np

from benches.suite.program import Program


def logsumexp(a, axis=None):
    a_max = np.amax(a, axis=axis, keepdims=True)
    a_max[~np.isfinite(a_max)] = 0
    with np.errstate(divide="ignore"):
        out = np.log(np.sum(np.exp(a - a_max), axis=axis))
    return out + np.squeeze(a_max, axis=axis)


def viterbi(log_pi, log_A, log_B):
    T, K = log_B.shape
    delta = log_pi + log_B[0]
    psi = np.zeros((T, K), dtype=int)
    for t in range(1, T):
        scores = delta[:, np.newaxis] + log_A
        psi[t] = np.argmax(scores, axis=0)
        delta = np.max(scores, axis=0) + log_B[t]
    states = np.empty(T, dtype=int)
    states[-1] = np.argmax(delta)
    for t in reversed(range(T - 1)):
        states[t] = psi[t + 1, states[t + 1]]
    return states


def baum_welch(obs, pi, A, B):
    T, K = len(obs), A.shape[0]
    log_pi, log_A, log_B = np.log(pi), np.log(A), np.log(B[:, obs]).T

    log_alpha = np.full((T, K), -np.inf)
    log_alpha[0] = log_pi + log_B[0]
    for t in range(1, T):
        log_alpha[t] = logsumexp(log_alpha[t - 1][:, None] + log_A, axis=0) + log_B[t]

    log_beta = np.zeros_like(log_alpha)
    for t in range(T - 2, -1, -1):
        log_beta[t] = logsumexp(log_A + log_B[t + 1] + log_beta[t + 1], axis=1)

    loglik = logsumexp(log_alpha[-1])
    gamma = np.exp(log_alpha + log_beta - loglik)
    xi = np.exp(log_alpha[:-1, :, None] + log_A + (log_B + log_beta)[1:, None, :] - loglik)

    new_A = xi.sum(0) / gamma[:-1].sum(0)[:, None]
    new_B = np.zeros(B.shape)
    for symbol in range(B.shape[1]):
        new_B[:, symbol] = gamma[obs == symbol].sum(axis=0)
    new_B /= new_B.sum(axis=1, keepdims=True)
    return {"loglik": float(loglik), "A": new_A, "B": new_B, "path": viterbi(log_pi, log_A, log_B)}


def arguments(K):
    rng = np.random.default_rng(0)
    pi, A, B = (rng.dirichlet(np.ones(n), size) for n, size in ((K, None), (K, K), (6, K)))
    return rng.integers(0, 6, 25 * K), pi, A, B


PROGRAM = Program(baum_welch, "other", arguments, small=4, large=48)
