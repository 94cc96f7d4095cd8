"""Collectives, among real ranks on this machine."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from launch import mpiexec, succeed

CHECKS = Path(__file__).with_name("on_every_rank.py")
PRELUDE = "import sys, numpy as np, anabranch as ab\nfrom anabranch import mpi\nx = np.ones(4)\n"
WITHOUT_MPI = "import sys, runpy; sys.modules['mpi4py'] = None; "


@pytest.mark.parametrize("ranks", [2, 3])
def test_every_rank_gets_the_right_values(ranks):
    assert succeed(ranks, CHECKS).count(f"of {ranks} passed") == ranks


def alone(source, **environment):
    command = [sys.executable, "-c", WITHOUT_MPI + source]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_one_process_needs_no_mpi():
    outcome = alone(f"runpy.run_path({str(CHECKS)!r}, run_name='__main__')")
    assert "rank 0 of 1 passed" in outcome.stdout, outcome.stderr


def test_several_processes_without_mpi_do_not_pass_for_one():
    outcome = alone("import anabranch.mpi", PMI_SIZE="4")
    assert "4 processes were started, but MPI cannot be loaded: pip install" in outcome.stderr


def test_a_graph_with_collectives_names_the_missing_import():
    graph = "g = ab.Graph(); g.outputs = [g.add('mpi.all_gather', [g.input('x')])]"
    outcome = alone(f"import anabranch as ab; {graph}; ab.compile(g).run({{'x': 1}})")
    assert "unknown until anabranch.mpi is imported" in outcome.stderr


def test_bad_arguments():
    causes = {
        "mpi.all_reduce(x, op='mean')": "op must be 'sum', 'max' or 'min'",
        "mpi.broadcast(x, root=1)": "root must be a rank from 0 to 0, not 1",
        "mpi.exchange(x, to=0.0, source=0)": "to must be a rank, not float",
        "mpi.exchange(x, to=0)": "needs the attribute 'source'",
        "mpi.all_gather(x.astype(str))": "takes arrays of numbers",
        "ab.Recorder().add(mpi.all_gather, reads=[x], writes=[x])": "but writes float64 (4,)",
    }
    attempts = "".join(f"try:\n {call}\nexcept ab.Error as e:\n print(e)\n" for call in causes)
    messages = alone(f"\n{PRELUDE}{attempts}").stdout.splitlines()
    for cause, message in zip(causes.values(), messages, strict=True):
        assert cause in message


def test_ranks_that_disagree_all_get_an_error_at_the_first_call():
    causes = {
        "mpi.all_reduce(x[mpi.rank():])": "float64 (4,), but rank 1 is at all_reduce(sum) of f",
        "mpi.all_reduce(x.view('i8') if mpi.rank() else x)": "all_reduce(sum) of int64",
        "mpi.broadcast(x, root=mpi.rank())": "rank 1 is at broadcast(1)",
        "mpi.exchange(x, to=None, source=1 - mpi.rank())": "to None from 1, but rank 1",
        "mpi.exchange(np.ones(10**6 + mpi.rank()), to=1 - mpi.rank(), source=1 - mpi.rank())": (
            "rank 1 is at exchange of float64 (1000001,)"
        ),
        "ab.jit(lambda x: [mpi.all_gather(x) for _ in range(2 + mpi.rank())])(x)": (
            "the compiled calls of rank 0 and rank 1"
        ),
    }
    # A disagreement breaks a channel for good, so each gets a new one.
    attempts = "".join(
        f"try:\n {call}\nexcept ab.Error as e:\n sys.stdout.write(f'{{e}}\\n')\n"
        "mpi._transfers.CHANNEL = mpi._job.join()\n"
        for call in causes
    )
    messages = succeed(2, "-c", PRELUDE + attempts)
    for cause in causes.values():
        assert messages.count(cause) == 2, messages


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("raise KeyError('lost')", "rank 1 failed with KeyError: 'lost'; ending the job"),
        ("ab.jit(lambda x, i: x[i])(x, np.array([9]))", "rank 1 failed with IndexError"),
        ("sys.exit(0)", "rank 1 is at the end of the program"),
    ],
)
def test_a_rank_that_fails_or_leaves_ends_the_job(ending, message):
    script = PRELUDE + textwrap.dedent(f"""
        mpi.all_reduce(x)
        if mpi.rank() == 1:
            {ending}
        mpi.all_reduce(x)
        print("carried on")
    """)
    outcome = mpiexec(2, "-c", script)
    assert outcome.returncode != 0 and message in outcome.stderr, outcome.stderr
    assert "carried on" not in outcome.stdout


@pytest.mark.parametrize("example", ["data_parallel", "halo_exchange"])
def test_the_examples_equal_one_process(example):
    assert "2 ranks agree with one process" in succeed(2, f"examples/{example}.py")


def test_device_arrays_go_through_nccl():
    assert succeed(2, CHECKS.with_name("with_nccl.py"), "--imitate").count("passed") == 2
