"""Starting and ending the program quickly.

torch and scikit-learn make a million objects that live to the end. Searching them for garbage,
again and again as they load, would take as long as loading them.
"""

import atexit
import gc
import os
import sys
from importlib import import_module
from types import ModuleType


def load(name: str) -> ModuleType:
    """Import a module of the command line, with all that it needs."""
    name = f"photoz_torch.cli.{name}"
    if name not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
        atexit.register(gc.unfreeze)  # or extension modules report what is frozen as leaked
    return import_module(name)


def exit_at_once() -> None:
    """End with success, without taking the libraries apart. All files must be closed."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
