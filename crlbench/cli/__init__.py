"""The command line. Results go to standard output, and messages to standard error."""

import faulthandler
import os
import sys
from collections.abc import Sequence

from ..core.errors import RunError, Stopped, UsageError
from ..reports import printable
from .commands import COMMANDS
from .parser import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if not faulthandler.is_enabled():  # a crash in compiled code shows where it came from
        faulthandler.enable(2, all_threads=False)
    try:
        options = vars(build_parser().parse_args(argv))
        status = COMMANDS[options.pop("command")](**options)
        sys.stdout.flush()
        return status or 0
    except (UsageError, RunError) as error:
        text = "\n".join(map(printable, str(error).split("\n")))
        print(f"crlbench: {text}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("\ncrlbench: Interrupted. Repeat the command to go on.", file=sys.stderr)
        return 130
    except Stopped:
        print("crlbench: Stopped by SIGTERM. Repeat the command to go on.", file=sys.stderr)
        return 143
    except BrokenPipeError:  # as in `crlbench list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        print(f"crlbench: {error}", file=sys.stderr)
        return 1
