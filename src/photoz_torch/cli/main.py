"""The `photoz` command. Nothing heavy is imported until a command runs."""

import errno
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from photoz_torch.cli.arguments import parser
from photoz_torch.errors import PhotozError


def explain(error: Exception) -> str:
    """What went wrong, in one line."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full; free some space and run the same command again"
    if isinstance(error, MemoryError):
        return "there is not enough memory for this job"
    text = " ".join(str(error).split())
    return text if isinstance(error, PhotozError | OSError) else f"{type(error).__name__}: {text}"


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    # So that a job ended by a scheduler tidies up as it does on Ctrl-C.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if argv[:1] == ["train"]:
            import_module("photoz_torch.cli.hydra_app").run(argv[1:])
        else:
            arguments = parser().parse_args(argv)
            import_module("photoz_torch.cli.console").show_progress()
            import_module(f"photoz_torch.cli.{arguments.command}").run(arguments)
    except BrokenPipeError:  # whoever read the output, such as head, has had enough
        return 1
    except (PhotozError, OSError, MemoryError) as error:
        print(f"error: {explain(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0
