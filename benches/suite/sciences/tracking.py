"""A particle filter that localises a robot, smoothed by a Kalman filter, written as classes."""

import numpy as np

from benches.suite.program import Program


class KalmanFilter:
    def __init__(self, dt, q=0.01):
        self.F = np.array([[1, 0, dt, 0], [0, 1, 0, dt], [0, 0, 1, 0], [0, 0, 0, 1]])
        self.H = np.eye(2, 4)
        self.Q = q * np.eye(4)
        self.x = np.zeros(4)
        self.P = np.diag([100.0, 100.0, 10.0, 10.0])

    def step(self, z, R):
        self.x = self.F @ self.x
        self.P = self.F @ self.P @ self.F.T + self.Q
        S = self.H @ self.P @ self.H.T + R
        K = self.P @ self.H.T @ np.linalg.inv(S)
        self.x = self.x + K @ (z - self.H @ self.x)
        self.P = (np.eye(len(self.x)) - K @ self.H) @ self.P
        return self.x


class ParticleFilter:
    def __init__(self, particles, landmarks, sigma):
        self.particles = particles.copy()
        self.N = len(particles)
        self.weights = np.full(self.N, 1.0 / self.N)
        self.landmarks = landmarks
        self.sigma = sigma

    @property
    def neff(self):
        return 1.0 / np.sum(np.square(self.weights))

    def predict(self, velocity, noise, dt):
        self.particles += velocity * dt + 0.2 * noise

    def update(self, ranges):
        for i, landmark in enumerate(self.landmarks):
            distance = np.linalg.norm(self.particles - landmark, axis=1)
            self.weights *= np.exp(-0.5 * ((distance - ranges[i]) / self.sigma) ** 2)
        self.weights += 1.0e-300
        self.weights /= self.weights.sum()

    def resample(self, offset):
        positions = (np.arange(self.N) + offset) / self.N
        cumulative = np.cumsum(self.weights)
        cumulative[-1] = 1.0
        self.particles = self.particles[np.searchsorted(cumulative, positions)]
        self.weights.fill(1.0 / self.N)

    def estimate(self):
        mean = np.average(self.particles, weights=self.weights, axis=0)
        var = np.average((self.particles - mean) ** 2, weights=self.weights, axis=0)
        return mean, var


def track(particles, landmarks, measurements, noise, offsets, dt):
    pf, kf = ParticleFilter(particles, landmarks, sigma=1.0), KalmanFilter(dt)
    path = []
    for z, eps, offset in zip(measurements, noise, offsets):
        pf.predict(np.array([1.0, 0.5]), eps, dt)
        pf.update(z)
        if pf.neff < pf.N / 2:
            pf.resample(offset)
        mean, var = pf.estimate()
        path.append(kf.step(mean, np.diag(var)))
    return np.array(path)


def arguments(n, steps=20, dt=0.5):
    rng = np.random.default_rng(0)
    landmarks = np.array([[-1.0, 2], [5, 10], [12, 14], [18, -3]])
    truth = dt * np.outer(np.arange(1, steps + 1), [1.0, 0.5])
    ranges = np.linalg.norm(truth[:, None] - landmarks, axis=2) + rng.normal(0, 0.3, (steps, 4))
    noise = rng.standard_normal((steps, n, 2))
    return rng.normal(0, 2, (n, 2)), landmarks, ranges, noise, rng.random(steps), dt


PROGRAM = Program(track, "other", arguments, small=300, large=50_000)
