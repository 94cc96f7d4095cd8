"""Graphs, strings and bits."""

import numpy as np

from benches.suite.program import Arguments, Array, Program


def floyd_warshall(lengths: Array) -> Array:
    distance = lengths.copy()
    n = len(distance)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                distance[i, j] = min(distance[i, j], distance[i, k] + distance[k, j])
    return distance


def floyd_warshall_arguments(n: int) -> Arguments:
    return (np.random.default_rng(0).uniform(1, 100, (n, n)) * (1 - np.eye(n)),)


def align(first: Array, second: Array, gap: int) -> Array:
    """The Needleman-Wunsch table of two sequences."""
    score = np.zeros((len(first) + 1, len(second) + 1), np.int64)
    score[:, 0] = -gap * np.arange(len(first) + 1)
    score[0, :] = -gap * np.arange(len(second) + 1)
    for i in range(1, len(first) + 1):
        for j in range(1, len(second) + 1):
            match = 2 if first[i - 1] == second[j - 1] else -1
            score[i, j] = max(
                score[i - 1, j - 1] + match, score[i - 1, j] - gap, score[i, j - 1] - gap
            )
    return score


def align_arguments(n: int) -> Arguments:
    first, second = np.random.default_rng(0).integers(0, 4, (2, n), np.uint8)
    return first, second, 2


def crc16(data: Array) -> int:
    crc = 0xFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            if crc & 1:
                crc = (crc >> 1) ^ 0x8408
            else:
                crc >>= 1
    return crc ^ 0xFFFF


def crc_arguments(n: int) -> Arguments:
    return (np.random.default_rng(0).integers(0, 256, n, np.uint8),)


def insertion_sort(values: Array) -> Array:
    a = values.copy()
    for i in range(1, len(a)):
        key, j = a[i], i
        while j > 0 and a[j - 1] > key:
            a[j] = a[j - 1]
            j -= 1
        a[j] = key
    return a


def sort_arguments(n: int) -> Arguments:
    return (np.random.default_rng(0).random(n),)


PROGRAMS = (
    Program(floyd_warshall, "other", floyd_warshall_arguments, small=10, large=200),
    Program(align, "other", align_arguments, small=20, large=1000),
    Program(crc16, "other", crc_arguments, small=40, large=200_000),
    Program(insertion_sort, "other", sort_arguments, small=30, large=3000),
)
