"""Runs a module in the simulator, as `python -m` would: `python simulated.py MODULE ARGUMENTS`."""

import runpy
import sys
from pathlib import Path

from eager_cupy import eager_cupy
from simulator import simulate

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parents[2]))
    del sys.argv[0]
    with simulate(), eager_cupy():
        runpy.run_module(sys.argv[0], run_name="__main__")
