"""`photoz train`: Hydra composes the config, and hands it on as plain values."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, TextIO

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import ConfigCompositionException, HydraException, OverrideParseException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from photoz_torch.cli import console, imports
from photoz_torch.cli.overrides import with_quotes
from photoz_torch.errors import PhotozError, check_options, nearest, require_extra

_PACKAGED = Path(__file__).parents[1] / "conf"
CONF = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "conf"


def _as_plain_values(config: Any) -> Any:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def _check_keys(config: dict[str, Any]) -> None:
    """With a +, or from an experiment file, Hydra accepts any key at all."""
    base: Any = OmegaConf.to_container(OmegaConf.load(CONF / "config.yaml"))
    check_options("the config", config, [*base.keys() - {"defaults", "hydra"}, "model"])
    for section, known in base.items():
        if isinstance(known, dict) and section not in ("hydra", "trainer"):
            if not isinstance(config.get(section), dict):
                raise PhotozError(
                    f"{section} is a group of options, such as {section}.{next(iter(known))}"
                )
            check_options(section, config[section], known)
            if missing := known.keys() - config[section].keys():
                raise PhotozError(f"{section}.{missing.pop()} cannot be deleted; set it to null")


def task(config: DictConfig) -> float | None:
    """One run; in a sweep, this may be another process.

    Returns:
        The objective on the validation rows, for a sweeper such as Optuna's. Its sign is turned if
        the sweeper's direction would otherwise find the worst run.
    """
    train = imports.load("train").train  # late, so that a mistyped option is reported at once

    console.show_progress()
    state = HydraConfig.get()
    folder = Path(state.runtime.output_dir)
    overrides = {
        key.lstrip("+"): value
        for key, _, value in (item.partition("=") for item in state.overrides.task)
    }
    try:
        settings = _as_plain_values(config)
        _check_keys(settings)
        cost = train(settings, folder, overrides, in_sweep=state.mode == RunMode.MULTIRUN)
    finally:
        with suppress(OSError):
            folder.rmdir()  # only if it is empty
    maximises = "maximize" in str(state.sweeper.get("direction"))
    return -cost if cost is not None and maximises else cost


class SweepSummary(Callback):
    """Summarises the runs that this sweep wrote; its folder may also hold an earlier one's."""

    @staticmethod
    def _finished(config: DictConfig) -> set[tuple[Path, int]]:
        return {
            (file.parent, file.stat().st_mtime_ns)
            for file in Path(config.hydra.sweep.dir).glob("*/metrics.json")
        }

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        self.earlier = self._finished(config)

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        from photoz_torch.cli.train import finish_sweep

        if runs := [run for run, _ in self._finished(config) - self.earlier]:
            finish_sweep(Path(config.hydra.sweep.dir), runs)


def _check_own_configs(argv: Sequence[str]) -> None:
    """Hydra would silently prefer ours to a user's file of the same name."""
    words = [
        word for item in argv for word in (item.split("=", 1) if item.startswith("-") else [item])
    ]
    for folder in (
        Path(value) for flag, value in pairwise(words) if flag in ("--config-dir", "-cd")
    ):
        for file in folder.glob("*/*.yaml"):
            if (CONF / file.relative_to(folder)).exists() and folder.resolve() != CONF.resolve():
                raise PhotozError(
                    f"{file} has the name of a shipped config, which would be used instead; "
                    "rename it"
                )


def _explain(error: Exception) -> str:
    text = str(error).strip()
    if isinstance(error, OverrideParseException) or "Ambiguous value" in text:
        override = getattr(error, "override", None) or text.split("'")[1]
        key, _, value = override.partition("=")
        return (
            f"cannot read the option {override!r}. Options are KEY=VALUE; a list is [a,b] and a "
            "sweep needs -m; "
            "a value with commas, =, ~ or other signs needs two pairs of quotes: "
            f"\"{key}='{value or '...'}'\""
        )
    if found := re.match(r"Could not override '([^']+)'", text):
        if (CONF / found[1]).is_dir():
            return f"write +{found[1]}=NAME, with the plus"
        if found[1] in _known_keys():
            return (
                f"{found[1]} is an option of another model than this run's; photoz train --help "
                "lists its own"
            )
        return (
            f"there is no option {found[1]!r}; the nearest are "
            f"{nearest(found[1], _known_keys(), 3)}"
        )
    if found := re.search(r"Could not find '(\w+)/([^']+)'", text):
        return f"there is no {found[1]} {found[2]!r}; choose from {', '.join(_choices(found[1]))}"
    return text if isinstance(error, YAMLError) else text.partition("\n")[0]


def _choices(group: str) -> list[str]:
    return sorted(file.stem for file in (CONF / group).glob("*.yaml"))


def _known_keys() -> list[str]:
    keys = []
    for prefix, file in [
        ("", CONF / "config.yaml"),
        *(("model.", file) for file in (CONF / "model").glob("*.yaml")),
    ]:
        values: Any = OmegaConf.to_container(OmegaConf.load(file))
        for key, value in values.items():
            keys += (
                [f"{prefix}{key}.{inner}" for inner in value]
                if isinstance(value, dict)
                else [prefix + key]
            )
    return keys


class _WithoutPreamble:
    """A stream that drops the line which Hydra puts before every error."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        return 0 if text.startswith("Error executing job") else self.stream.write(text)

    def flush(self) -> None:
        self.stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def _start_hydra(argv: Sequence[str]) -> None:
    summary = f"{__name__}.{SweepSummary.__name__}"
    app = hydra.main(str(CONF), "config", execution_whitelist=summary)(task)
    sys.argv = ["photoz train", *map(with_quotes, argv)]
    try:
        app()
    except ConfigCompositionException as error:
        # Hydra chooses between a run and a sweep before it reads an experiment's hydra.mode.
        if "hydra.mode changed" not in str(error):
            raise
        sys.argv.append("--multirun")
        app()


def run(argv: Sequence[str]) -> None:
    _check_own_configs(argv)
    if any(item.startswith("hydra/launcher=submitit") for item in argv):
        require_extra("submitit", "slurm")
    if "hydra/sweeper=optuna" in argv:
        require_extra("optuna", "optuna")
    # Hydra reads sys.argv, and only lets an exception through if this variable is set.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    saved = sys.argv
    try:
        with redirect_stderr(_WithoutPreamble(sys.stderr)):
            _start_hydra(argv)
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise PhotozError(_explain(error)) from error
    finally:
        sys.argv = saved
