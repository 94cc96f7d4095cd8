"""Counts the kernels that this process has compiled, or read from disk, since it imported this."""

from typing import NamedTuple

from anabranch.codegen import native

_calls = {"_compile": 0, "_link": 0}


class Statistics(NamedTuple):
    compilations: int
    disk_hits: int


def statistics():
    return Statistics(_calls["_compile"], _calls["_link"] - _calls["_compile"])


def _counted(name):
    function = getattr(native, name)

    def count(*arguments):
        result = function(*arguments)
        _calls[name] += 1
        return result

    return count


vars(native).update({name: _counted(name) for name in _calls})
