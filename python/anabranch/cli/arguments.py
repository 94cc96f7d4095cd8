"""The command line."""

import argparse
from typing import NoReturn

from anabranch._native import __version__

_EXAMPLES = """\
examples:
  anabranch run model.onnx --feed x=x.npy --output results.npz
  anabranch explain model.onnx --shape input_ids=1,128 --output plan.html
  anabranch bench model.onnx --shape input_ids=1,128 --profile
  anabranch compile model.onnx --output model.anabranch
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"anabranch: {message}; see `{self.prog} --help`\n")


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, extents = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not like NAME=1,128")
    return name, tuple(_count(it.strip()) for it in extents.split(",") if extents)


def parser() -> argparse.ArgumentParser:
    whole = _Parser(
        prog="anabranch",
        description="Run, explain and time ONNX models and saved programs.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    whole.add_argument("--version", action="version", version=f"anabranch {__version__}")
    commands = whole.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, has_model: bool = True) -> argparse.ArgumentParser:
        it = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        it.add_argument("--json", action="store_true", help="print the result as JSON")
        if has_model:
            _add_model(it)
        return it

    run = command("run", "run a model, and show or save its outputs")
    run.add_argument("-o", "--output", metavar="FILE.npz", help="where to write the outputs")
    explain = command("explain", "show the plan: kernels, streams, memory and fallbacks")
    explain.add_argument("-o", "--output", metavar="FILE", help="write it as .html, .dot or .txt")
    explain.add_argument("--dump", metavar="FOLDER", help="write the graph after each pass")
    bench = command("bench", "time a model")
    bench.add_argument("--runs", type=_count, help="how many to time (default: about 2 s worth)")
    bench.add_argument("--warm-up", type=_count, default=3, help="untimed runs (default: 3)")
    bench.add_argument("--profile", action="store_true", help="also time each op and scope")
    bench.add_argument("--trace", metavar="FILE.json", help="write a trace for Perfetto")
    save = command("compile", "save a model as one file; given inputs, also cache its kernels")
    save.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    command("info", "show the CPU, GPUs, extras and kernel cache", has_model=False)
    return whole


def _add_model(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("model", help="an ONNX file, or a program saved by `compile`")
    add(
        "-f",
        "--feed",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="an input from a .npy file, or several from a .npz file; may be repeated",
    )
    add(
        "--shape",
        action="append",
        default=[],
        type=_shape,
        metavar="NAME=1,128",
        help="make up an input of this shape, and any others whose shapes then follow",
    )
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:1")
    add("--threads", type=_count, help="the most threads to use (default: all)")
