"""`photoz train`: Hydra composes the config, and hands it on as plain values."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, suppress
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any, TextIO

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import ConfigCompositionException, HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from photoz_torch.cli import console
from photoz_torch.errors import PhotozError, check_options, require_extra
from photoz_torch.reading_options import ReadingOptions, explained

_PACKAGED = Path(__file__).parents[1] / "conf"
CONF = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "conf"


_READING_DEFAULTS = asdict(ReadingOptions())
ConfigStore.instance().store(
    "reading_options",
    {"data": _READING_DEFAULTS, "hydra": {"help": {"footer": explained("data.")}}},
)
_PATHS = (
    "data.path",
    "data.test_path",
    "weights.target",
    "init_from",
    "hydra.run.dir",
    "hydra.sweep.dir",
)
_CONDITION = "selection.where"
_TEXT_GROUPS = ("data.", "weights.")


def _as_plain_values(config: Any) -> Any:
    return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)


def _check_keys(config: dict[str, Any]) -> None:
    """With a +, or from an experiment file, Hydra accepts any key at all."""
    base: Any = OmegaConf.to_container(OmegaConf.load(CONF / "config.yaml"))
    base["data"] |= _READING_DEFAULTS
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
    from photoz_torch.cli.train import train  # late, so that a mistyped option is reported at once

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


class _WithoutPreamble:
    """A stream that drops the line which Hydra prints before any error of ours."""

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
        reason = str(error).partition("Config search path")[0].strip()
        raise PhotozError(f"{reason}. photoz train --help lists the options") from error
    finally:
        sys.argv = saved


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _exists(value: str) -> bool:
    return os.path.exists(value)  # noqa: PTH110 (Path.exists raises for a very long name)


def _parsed(value: str) -> object | None:
    """What Hydra would make of a value; None if nothing."""
    try:
        return OverridesParser.create().parse_override(f"key={value}").value()
    except HydraException:
        return None


def _is_text(key: str, value: str) -> bool:
    """Whether Hydra would refuse the value, or take it for something else than it says."""
    if key == _CONDITION:
        return value != "null"
    if key in _PATHS and _exists(value):
        return True
    if key in _PATHS or key.startswith(_TEXT_GROUPS):
        return value != "null" and not value.startswith("{") and _parsed(value) is None
    return False


def with_quotes(word: str) -> str:
    """An argument of `photoz train`, quoted if it is a path, a name or a condition that needs it.

    >>> with_quotes("selection.where=z_flag >= 3"), with_quotes("data.path=[á.csv, b.csv]")
    ("selection.where='z_flag >= 3'", "data.path=['á.csv','b.csv']")
    """
    if word.startswith("trainer."):  # the config lists none of Lightning's arguments
        return f"++{word}"
    key, _, value = word.partition("=")
    if not value or (value[0] in "'\"" and _parsed(value) is not None):
        return word
    if not _is_text(key.lstrip("+"), value):
        return word
    if re.fullmatch(r"\[.*\]", value) and key != _CONDITION and not _exists(value):
        items = [item.strip().strip("'\"") for item in value[1:-1].split(",")]
        return f"{key}=[{','.join(map(_quoted, items))}]"
    return f"{key}={_quoted(value)}"
