"""A Lennard-Jones fluid in a periodic box, with a cutoff and velocity Verlet."""

import numpy as np

from benches.suite.program import Program

EPSILON = 1.0
SIGMA = 1.0


def compute_forces(pos, box, rcut=2.5):
    n = pos.shape[0]
    i, j = np.triu_indices(n, k=1)
    rij = pos[i] - pos[j]
    rij -= box * np.rint(rij / box)  # minimum image
    r2 = np.einsum("ij,ij->i", rij, rij)

    within = r2 < rcut**2
    i, j, rij, r2 = i[within], j[within], rij[within], r2[within]

    sr6 = (SIGMA**2 / r2) ** 3
    shift = 4 * EPSILON * ((SIGMA / rcut) ** 12 - (SIGMA / rcut) ** 6)
    energy = np.sum(4 * EPSILON * (sr6**2 - sr6) - shift)
    fij = (24 * EPSILON * (2 * sr6**2 - sr6) / r2)[:, None] * rij

    forces = np.zeros_like(pos)
    np.add.at(forces, i, fij)
    np.add.at(forces, j, -fij)
    return forces, energy


def lennard_jones(pos, vel, box, dt, nsteps, target_temperature=1.0):
    pos, vel = np.array(pos), np.array(vel)
    forces, _ = compute_forces(pos, box)
    energies = np.zeros((nsteps, 2))
    for step in range(nsteps):
        vel += 0.5 * dt * forces
        pos = np.mod(pos + dt * vel, box)
        forces, potential = compute_forces(pos, box)
        vel += 0.5 * dt * forces
        kinetic = 0.5 * (vel**2).sum()
        if step % 5 == 0:
            temperature = 2 * kinetic / (3 * len(pos) - 3)
            vel *= np.sqrt(target_temperature / temperature)
        energies[step] = kinetic, potential
    return pos, vel, energies


def arguments(cells):
    rng = np.random.default_rng(0)
    pos = 1.2 * np.indices((cells,) * 3).reshape(3, -1).T.copy()
    pos += rng.uniform(0.1, 0.2, pos.shape)
    return pos, rng.standard_normal(pos.shape), 1.2 * cells, 0.004, 10


PROGRAM = Program(lennard_jones, "other", arguments, small=4, large=9)
