"""The recorder's profile, and ops or lists that would silently do something else."""

import dataclasses

import numpy as np
import pytest

import anabranch as ab
from anabranch.recorder import _profile


@pytest.mark.parametrize("streams", [1, 2])
def test_a_profile_leaves_out_warm_up_and_syncs(monkeypatch, streams):
    clock, calls = [0], []

    def read_clock():
        clock[0] += 1
        return clock[0]

    def taking(ticks):
        def op(*_):
            calls.append(ticks)
            clock[0] += ticks - 1 if calls.count(ticks) > 5 else 1000

        return op

    monkeypatch.setattr(_profile, "perf_counter", read_clock)
    recorder = ab.Recorder(streams=streams)
    for ticks, name in ((1, "Conv"), (2, "DistGather"), (4, "ConvBackward")):
        recorder.add(taking(ticks), writes=[recorder.block(1)], name=name)
    recorder.sync()
    recorder.add(taking(8), writes=["weights"], name="DistUpdate")
    profile = recorder.profile(runs=3)
    assert (profile.seconds, len(calls)) == ((1, 2, 4, 0, 8), 4 * 8)
    assert (profile.split("Backward"), profile.split("Pool")) == ((3, 12), (15, 0))
    assert (profile.total(), profile.total("Dist")) == (15, 10)
    assert str(profile).splitlines()[2].split() == ["4000.000", "ConvBackward", "op", "2"]
    assert (profile.forward, profile.backward) == (11, 4)
    assert sum(profile.by_stream().values()) == 15


def test_a_profile_is_a_real_run():
    recorder = ab.Recorder()
    kept = recorder.block((), keep=True)
    recorder.add(lambda out: out.fill(3), writes=[kept])
    recorder.profile(runs=1, warm_up=0)
    assert recorder.read(kept) == 3
    recorder.add(lambda: 1 // 0, name="bad")
    with pytest.raises(ZeroDivisionError, match="op 1"):
        recorder.profile()
    with pytest.raises(ab.Error, match="runs must be at least 1"):
        recorder.profile(runs=0)
    with pytest.raises(ab.Error, match="debug=True"):
        ab.Recorder(debug=True).profile()


def generator():
    yield


async def coroutine():
    pass


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("function", [generator, coroutine])
def test_an_op_that_a_call_would_not_run_is_refused(function, debug):
    recorder = ab.Recorder(debug=debug)
    recorder.add(function)
    with pytest.raises(ab.Error, match=r"op 0 .* would not run it"):
        recorder.run()


def test_a_dict_of_arrays_is_not_taken_for_its_keys():
    with pytest.raises(ab.Error, match="not a dict"):
        ab.Recorder().add(print, reads={"x": np.ones(1)})


def test_a_frozen_exception_keeps_its_type():
    @dataclasses.dataclass(frozen=True)
    class FrozenError(Exception):
        code: int

    def fail():
        raise FrozenError(1)

    recorder = ab.Recorder()
    recorder.add(fail)
    with pytest.raises(FrozenError, match="op 0"):
        recorder.run()
