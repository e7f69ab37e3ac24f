"""`photoz info`."""

import json
from argparse import Namespace
from pathlib import Path

from photoz_torch.cli import console
from photoz_torch.errors import PhotozError
from photoz_torch.evaluation.runs import read_run
from photoz_torch.modelfile import checksum, load, model_path
from photoz_torch.report import info
from photoz_torch.report.page import Table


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


def run(arguments: Namespace) -> None:
    model = load(arguments.model)
    if arguments.json:
        print(json.dumps(info.facts(model), indent=1, default=str))
        return
    console.say(info.description(model))
    for table in (
        *_scores(model_path(arguments.model), model.headline_metrics),
        info.columns(model),
    ):
        console.show(table)
