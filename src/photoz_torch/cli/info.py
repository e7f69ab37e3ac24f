"""`photoz info`."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from photoz_torch.cli import console
from photoz_torch.description import Table
from photoz_torch.errors import PhotozError
from photoz_torch.estimators.saving import load
from photoz_torch.evaluation.runs import read_run
from photoz_torch.modelfile.archive import checksum, model_path
from photoz_torch.report import info


def _scores(model_file: Path, names: tuple[str, ...]) -> list[Table]:
    """Those of the run whose model it is, if it still lies in that run's folder."""
    if model_file.name != model_path(model_file.parent).name:
        return []
    try:
        run = read_run(model_file.parent, "its run")
    except PhotozError:
        return []
    scored = run.document.get("model_sha256")
    is_its_own = scored is None or scored == checksum(model_file.read_bytes())
    return [info.scores(run, names)] if is_its_own else []


def _as_plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def run(arguments: Namespace) -> None:
    model = load(arguments.model)
    if arguments.json:
        print(json.dumps(info.facts(model), indent=1, default=_as_plain))
        return
    console.say(info.description(model))
    own = [table for topic in model.describe().topics for table in topic.tables]
    for table in (*own, *_scores(model_path(arguments.model), model.headline), info.columns(model)):
        console.show(table)
