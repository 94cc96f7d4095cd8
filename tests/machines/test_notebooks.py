"""Functions of one `__main__`, unpickled in a process that has another."""

import subprocess
import sys

from launch import require

require("cloudpickle")

SENDER = """
import copy, pickle, sys
import cloudpickle, numpy as np
import anabranch as ab

UNRELATED = "stays" + "here"

class Floor:
    def __call__(self, x):
        for i in range(len(x)):
            if x[i] < 1:
                x[i] = 1
        return x

floor = Floor()

@ab.register_op("twice", infer=lambda x: (x.shape, x.dtype))
def twice(x):
    return 2 * x

@ab.jit(strict=True)
def halve(x, again=False, *, limit=4):
    while np.max(x) > limit:
        x = x / 2
    return halve(x * 3) if again else floor(x)

for it in (halve, twice):
    assert all(pickle.loads(pickle.dumps(it, protocol)) is it for protocol in (2, 5))
    assert copy.deepcopy(it) is it
sys.stdout.buffer.write(cloudpickle.dumps((halve, twice)))
"""
RECEIVER = """
import pickle, sys, numpy as np
data = sys.stdin.buffer.read()
for again in (False, False, True):
    halve, twice = pickle.loads(data)
    print(twice(halve(np.array([1.0, 16.0]), again)).tolist(), halve.cache_info().misses)
"""


def test_decorated_functions_arrive_with_their_loops(tmp_path):
    (script := tmp_path / "script.py").write_text(SENDER)
    sent = subprocess.run([sys.executable, script], capture_output=True)
    assert sent.returncode == 0 and b"UNRELATED" not in sent.stdout, sent.stderr.decode()
    script.unlink()
    found = subprocess.run([sys.executable, "-c", RECEIVER], input=sent.stdout, capture_output=True)
    lines = found.stdout.decode().splitlines()
    assert lines == ["[2.0, 8.0] 1", "[2.0, 8.0] 1", "[2.0, 6.0] 2"], found.stderr.decode()
