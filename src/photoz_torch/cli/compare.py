"""`photoz compare`."""

from argparse import Namespace
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from photoz_torch.cli import console
from photoz_torch.cli.folders import check_unused, write_json
from photoz_torch.evaluation.runs import compare
from photoz_torch.report.comparison import comparison_tables, write_comparison


def run(arguments: Namespace) -> None:
    folder = arguments.output or Path("runs", f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}")
    check_unused(folder, ("compare.html", "compare.json"), arguments.overwrite)
    runs = compare(arguments.runs)
    for table in comparison_tables(runs):
        console.show(table)
    folder.mkdir(parents=True, exist_ok=True)
    write_comparison(folder, runs)
    documents = []
    for item in runs:
        paired = {"paired": asdict(item.paired)} if item.paired else {}
        documents.append(item.run.document | {"name": item.run.name} | paired)
    write_json(folder / "compare.json", documents)
    console.say([f"Page: {folder / 'compare.html'}"])
