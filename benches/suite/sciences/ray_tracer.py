"""Spheres with shadows and reflections, all rays at once, selected by masks."""

from collections import namedtuple

import numpy as np

from benches.suite.program import Program

Sphere = namedtuple("Sphere", "centre radius colour mirror")
SCENE = [
    Sphere(np.array([0.75, 0.1, 1.0]), 0.6, np.array([0.1, 0.1, 1.0]), 0.5),
    Sphere(np.array([-0.75, 0.1, 2.25]), 0.6, np.array([0.5, 0.2, 0.5]), 0.5),
    Sphere(np.array([-2.75, 0.1, 3.5]), 0.6, np.array([1.0, 0.6, 0.2]), 0.5),
    Sphere(np.array([0.0, -20.5, 0.0]), 20.0, np.array([0.75, 0.75, 0.75]), 0.25),
]


def dot(a, b):
    return (a * b).sum(axis=-1)


def normalize(v):
    return v / np.linalg.norm(v, axis=-1, keepdims=True)


def intersect(sphere, origins, directions):
    oc = origins - sphere.centre
    b = dot(oc, directions)
    disc = b * b - dot(oc, oc) + sphere.radius**2
    t = -b - np.sqrt(np.maximum(disc, 0))
    return np.where((disc > 0) & (t > 1e-4), t, np.inf)


def trace(origins, directions, light, depth):
    distances = np.stack([intersect(s, origins, directions) for s in SCENE])
    nearest, which = distances.min(axis=0), distances.argmin(axis=0)
    colour = np.zeros_like(directions)
    for k, sphere in enumerate(SCENE):
        hit = (which == k) & np.isfinite(nearest)
        if not hit.any():
            continue
        d = directions[hit]
        points = origins[hit] + nearest[hit, None] * d
        normals = (points - sphere.centre) / sphere.radius
        to_light = normalize(light - points)
        lit = np.all([np.isinf(intersect(s, points, to_light)) for s in SCENE], axis=0)
        diffuse = np.clip(dot(normals, to_light), 0, None) * lit
        specular = np.clip(dot(normals, normalize(to_light - d)), 0, 1) ** 50 * lit
        colour[hit] = 0.05 + np.outer(diffuse, sphere.colour) + specular[:, None]
        if depth > 0:
            bounced = d - 2 * dot(d, normals)[:, None] * normals
            colour[hit] += sphere.mirror * trace(points, bounced, light, depth - 1)
    return colour


def render(eye, light, width, height):
    x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(1, -0.5, height))
    screen = np.dstack([x, y, np.zeros_like(x)]).reshape(-1, 3)
    directions = normalize(screen - eye)
    colour = trace(np.tile(eye, (len(screen), 1)), directions, light, depth=1)
    image = colour.reshape(height, width, 3).clip(0, 1) ** (1 / 2.2)
    return (255 * image).astype(np.uint8)


def arguments(width):
    return np.array([0.0, 0.35, -1.0]), np.array([5.0, 5.0, -10.0]), width, 3 * width // 4


PROGRAM = Program(render, "other", arguments, small=40, large=480)
