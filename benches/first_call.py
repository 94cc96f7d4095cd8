"""Print, as JSON, how long this process takes over its imports and its first jitted call.

`benches.overheads` runs it in fresh processes.
"""

import importlib
import json
import time


def main() -> None:
    seconds = {}
    for module in ("numpy", "anabranch", "anabranch.function", "llvmlite.binding"):
        start = time.perf_counter()
        importlib.import_module(module)
        seconds[f"import {module}"] = time.perf_counter() - start

    import numpy as np

    import anabranch as ab
    from benches.hundred_operations import hundred_operations

    # np.random is avoided because it loads modules that jit would otherwise load on the clock.
    u = np.linspace(0, 1, 128 * 128).reshape(128, 128)
    v = 1 - u**2
    start = time.perf_counter()
    ab.jit(hundred_operations, strict=True)(u, v, 0.1)
    seconds["first call"] = time.perf_counter() - start
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
