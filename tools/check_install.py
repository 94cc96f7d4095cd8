"""Install the package into a clean environment outside the checkout, and use it there.

    python tools/check_install.py wheel sdist git      # any of these, or the path of a wheel

`git` installs the last commit. The environment's PATH has no compiler.
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
JOB = """
import sys
from pathlib import Path

import numpy as np

import anabranch as ab

home = Path(ab.__file__).parent
assert home.is_relative_to(sys.prefix), home
assert [it for it in sys.argv[1:] if not (home / it).exists()] == []


def relax(u):
    sweeps = 0
    while np.abs(u[1:-1] - (u[2:] + u[:-2]) / 2).max() > 1e-3:
        u[1:-1] = (u[2:] + u[:-2]) / 2
        sweeps += 1
    return sweeps


plain, fast = np.eye(30)[0], np.eye(30)[0]
assert ab.jit(relax, strict=True)(fast) == relax(plain) and (fast == plain).all()

graph = ab.Graph()
x = graph.input("x", ("n", 70), float)
graph.outputs = [graph.add("tanh", [graph.add("matmul", [x, graph.constant(np.eye(70))])])]
ab.compile(graph).save("model.anabranch")
assert np.allclose(ab.load("model.anabranch").run({"x": np.ones((9, 70))})[0], np.tanh(1))
"""
COMMANDS = (
    "info",
    "run model.anabranch --shape x=4,70 --output results.npz",
    "explain model.anabranch --shape x=4,70 --output plan.html",
)


def source(kind: str, folder: Path) -> str:
    if kind == "git":
        return f"git+{ROOT.as_uri()}"
    if kind not in ("wheel", "sdist"):
        return str(Path(kind).resolve())
    build = ["build", "--release", "--locked", "--quiet"] if kind == "wheel" else ["sdist"]
    command = [sys.executable, "-m", "maturin", *build, "--out", str(folder / "dist")]
    subprocess.run(command, check=True, cwd=ROOT)
    return str(next((folder / "dist").iterdir()))


def check(kind: str, folder: Path) -> None:
    package = source(kind, folder)
    venv.create(folder / "environment", with_pip=True)
    programs = folder / "environment" / ("Scripts" if os.name == "nt" else "bin")
    unwanted = ("PYTHONPATH", "VIRTUAL_ENV", "PYO3_PYTHON")
    environment = {name: value for name, value in os.environ.items() if name not in unwanted}

    def run(program: str, *words: str, **changes: str) -> None:
        command = [str(programs / program), *words]
        subprocess.run(command, check=True, cwd=folder, env=environment | changes)

    run("python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", package)
    listing = ["git", "ls-files"]
    files = subprocess.check_output(listing, cwd=ROOT / "python" / "anabranch", text=True).split()
    bare = {"PATH": str(programs), "ANABRANCH_CACHE_DIR": str(folder / "cache")}
    (folder / "job.py").write_text(JOB, encoding="utf-8")
    run("python", "job.py", *files, **bare)
    for words in COMMANDS:
        run("anabranch", *words.split(), **bare)


if __name__ == "__main__":
    for kind in sys.argv[1:] or sys.exit(__doc__):
        with tempfile.TemporaryDirectory() as temporary:
            check(kind, Path(temporary))
        print(f"{kind}: installed and ran")
