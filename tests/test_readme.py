"""The README's example runs, compiled, and does what the plain function does."""

import re
from pathlib import Path

import numpy as np


def test_example(monkeypatch, capsys):
    readme = (Path(__file__).parent.parent / "README.md").read_text(encoding="utf-8")
    (source,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    exec(source, jitted := {})
    assert re.search(r"fallbacks +0", capsys.readouterr().out)
    monkeypatch.setenv("ANABRANCH_DISABLE", "1")
    exec(source.rpartition("print")[0], plain := {})
    assert np.array_equal(jitted["u"], plain["u"]) and jitted["peak"] == plain["peak"]
