"""`photoz contamination`."""

from argparse import Namespace
from dataclasses import asdict

from photoz_torch.cli import console
from photoz_torch.cli.folders import check_unused, write_json
from photoz_torch.papers.contamination import contamination
from photoz_torch.report.contamination import ASSUMPTIONS, contamination_table, write_contamination


def run(arguments: Namespace) -> None:
    results = contamination(arguments.z_limit, arguments.area_deg2)
    console.show(contamination_table(results))
    console.say(["", *ASSUMPTIONS])
    if folder := arguments.output:
        check_unused(folder, ("contamination.html", "contamination.json"), arguments.overwrite)
        folder.mkdir(parents=True, exist_ok=True)
        write_contamination(folder, results)
        write_json(folder / "contamination.json", asdict(results))
        console.say([f"Page: {folder / 'contamination.html'}"])
