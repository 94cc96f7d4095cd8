"""Functions made from text, with the source that `jit` needs to keep their loops rolled."""

import itertools
import linecache
import math

import numpy as np

_NUMBERS = itertools.count()


def execute(text, namespace):
    """Run the text as a notebook does a cell: its lines are in `linecache`, and in no file."""
    name = f"<generated {next(_NUMBERS)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), namespace)
    return namespace


def function_from(text, name="program"):
    return execute(text, {"np": np, "math": math})[name]
