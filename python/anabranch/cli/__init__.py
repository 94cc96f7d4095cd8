"""The `anabranch` command. Nothing in it is meant to be imported.

| Module | Does |
|---|---|
| `arguments` | Reads the command line |
| `commands` | Carries out each command, and words its result |
| `feeds` | Reads or makes up inputs |
| `machine` | Says what this installation can do |
| `progress` | Shows that long work is going on |
"""

import json
import os
import sys
from collections.abc import Sequence

from anabranch.cli.arguments import parser
from anabranch.errors import Error

_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(words: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(words)
    try:
        from anabranch.cli import commands

        fields, text = getattr(commands, arguments.command)(arguments)
        shown = json.dumps(fields, indent=2) if arguments.json else text
        encoding = getattr(sys.stdout, "encoding", None) or "ascii"
        print(shown.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Or Python would complain when it flushes the stream again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (Error, MemoryError, OSError) as failure:
        from anabranch.report.profile import printable

        message = " ".join(str(failure).split()) or "there is not enough memory"
        print(f"anabranch: {printable(message)}", file=sys.stderr)
        return 1
    return 0
