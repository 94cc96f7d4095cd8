"""`tools/check_gpu.py` and the benchmarks that it runs. They get few chances on a real device."""

import os
import subprocess
import sys
from collections import defaultdict

import pytest
from gpu_fixture import require_packages

from benches import gpu as benchmarks
from benches import gpu_programs
from tools import check_gpu
from tools.check_gpu import Job


def python(name, code):
    return Job(name, [sys.executable, "-c", code])


def test_it_carries_on_past_a_failure_a_crash_and_a_hang(tmp_path):
    first = [
        python(
            "fails", "print('a.py::one PASSED\\na.py::two FAILED\\nFAILED a.py::two - no'); 1/0"
        ),
        python("crashes", "import os; print('b.py::three '); os.kill(os.getpid(), 9)"),
        Job("has no tests", [sys.executable, "-m", "pytest", str(tmp_path)]),
        Job("is absent", [str(tmp_path / "nothing")]),
    ]
    parts = {
        "first": (60, first),
        "second": (1, [python("hangs", "import time; time.sleep(600)")]),
        "third": (0, [python("is late", "")]),
        "last": (60, [python("machine", "print('- card: Some Card')")]),
    }

    assert not check_gpu.check(parts, tmp_path, rehearses=False)
    summary = (tmp_path / "summary.md").read_text()
    for words in (
        "# anabranch on Some Card",
        "| fails | failed | 1 passed, 1 failed |",
        "FAILED a.py::two - no",
        "| crashes | crashed by signal 9 |",
        "it stopped in b.py::three",
        "| has no tests | skipped |",
        "| is absent | could not start",
        "| hangs | ran out of time |",
        "| is late | not reached |",
        "| machine | passed |",
    ):
        assert words in summary
    assert "ZeroDivisionError" in (tmp_path / "log.txt").read_text()


def test_its_jobs_exist_and_fit_eight_minutes():
    assert sum(check_gpu.SECONDS.values()) < 8 * 60 - 15
    jobs = check_gpu.jobs("tests", 1, rehearses=False)
    assert all(os.path.exists(job.command[-1]) for job in jobs if job.command)
    expected = {"test_cuda_replay", "test_cuda_ops", "test_torch_cuda", "memcheck"}
    assert expected <= {job.name for job in jobs}


def test_each_target_is_judged():
    def verdicts(seconds):
        outcomes = defaultdict(lambda: defaultdict(dict))
        for contender, taken in seconds.items():
            for name in ("copy", *(it.name for it in gpu_programs.ALL)):
                outcomes[contender][name] = {"seconds": taken, "host": taken, "bytes": 1}
        return [it.met for it in benchmarks.targets(outcomes)]

    others = {"cupy": 1.1e-4, "one stream": 1.4e-5, "torch": 2e-5, "jax": 1, "jax graphs": 2e-5}
    assert verdicts({"anabranch": 1e-5, **others}) == [True] * 6
    assert verdicts({"anabranch": 2e-4, **others}) == [False] * 6
    assert verdicts({}) == [False] * 6


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["benches.gpu", "--alone", "one_kernel"], "| Under 15 µs of host time per call | "),
        (["benches.gpu_facts"], "leaves the stream usable | yes |"),
    ],
    ids=["benchmarks", "facts"],
)
def test_a_rehearsal(arguments, words):
    require_packages()
    command = [sys.executable, str(check_gpu.TESTS / "simulated.py"), *arguments, "--small"]
    environment = os.environ | {"ANABRANCH_SIMULATE": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and words in done.stdout, done.stdout + done.stderr
