"""From the config's `trainer` to the arguments of Lightning's, for each fit of a run."""

import sys
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import UNSAFE_DISABLE_EXECUTION_CHECKS, instantiate

from photoz_torch.errors import PhotozError
from photoz_torch.tensors import pick_device

type Arguments = dict[str, Any]


def built(name: str, value: Any) -> Any:
    """`value` with each `_target_` in it made into its object."""
    if "_target_" not in repr(value):
        return value
    if "" not in sys.path:
        sys.path.append("")  # for a module of the user's in the working folder
    try:
        # These options exist to run the user's own code, so no list could name what is allowed.
        allowed = UNSAFE_DISABLE_EXECUTION_CHECKS
        return instantiate({name: value}, _convert_="all", _execution_whitelist_=allowed)[name]
    except InstantiationException as error:
        raise PhotozError(f"cannot build {name}: {error.__cause__ or error}") from error


def read_arguments(config: Any, device: str) -> Arguments:
    """The user's arguments. Several processes are spawned for each fit, and end with it."""
    if not isinstance(config, dict):
        raise PhotozError("trainer is a group of options, such as trainer.max_time")
    arguments = built("trainer", dict(config))
    if not arguments:
        return {}
    from photoz_torch.training.trainer import make_trainer

    if arguments.get("num_nodes", 1) != 1:
        raise PhotozError("photoz train runs on one node; for several, call fit from Python")
    strategy = arguments.get("strategy", "auto")
    trainer = make_trainer(arguments, pick_device(device))
    if strategy == "ddp" or (strategy == "auto" and trainer.world_size > 1):
        return arguments | {"strategy": "ddp_spawn"}
    if type(trainer.strategy.launcher).__name__ == "_SubprocessScriptLauncher":
        raise PhotozError(
            "that strategy would run the whole command in each process; use trainer.strategy=ddp, "
            "or a DDPStrategy with start_method=spawn"
        )
    return arguments


def logs_live(arguments: Arguments) -> bool:
    return arguments.get("logger") is not False and not arguments.get("barebones")


def for_main_fit(arguments: Arguments, folder: Path, board: Path) -> Arguments:
    """With TensorBoard beside the user's loggers, and a progress bar on a terminal."""
    from lightning.pytorch.loggers import TensorBoardLogger

    from photoz_torch.training.trainer import as_list

    defaults: Arguments = {"default_root_dir": str(folder)}
    if sys.stdout.isatty() and not arguments.get("barebones"):
        defaults["enable_progress_bar"] = True
    if not logs_live(arguments):
        return defaults | arguments
    ours = TensorBoardLogger(folder, board.name, "", default_hp_metric=False, flush_secs=2)
    theirs = [logger for logger in as_list(arguments.get("logger")) if logger is not True]
    return defaults | arguments | {"logger": [*theirs, ours]}


def for_other_fits(arguments: Arguments, folder: Path) -> Arguments:
    """Fits to folds and repeats train alike, but leave no curves, checkpoints or profile."""
    if not arguments:
        return {}
    from lightning.pytorch.callbacks import Checkpoint

    from photoz_torch.training.trainer import NoLogger, as_list

    callbacks = as_list(arguments.get("callbacks"))
    changes = {
        "callbacks": [callback for callback in callbacks if not isinstance(callback, Checkpoint)],
        "logger": NoLogger() if logs_live(arguments) else False,  # some callbacks need one
        "profiler": None,
    }
    return {"default_root_dir": str(folder)} | arguments | changes
