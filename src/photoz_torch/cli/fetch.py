"""`photoz fetch`."""

from argparse import Namespace

from photoz_torch.cli import console
from photoz_torch.datasets.skyserver import fetch
from photoz_torch.datasets.skyserver_sql import Query
from photoz_torch.errors import PhotozError


def run(arguments: Namespace) -> None:
    query = Query(arguments.sample, not arguments.no_spectra, arguments.release, arguments.z_max)
    if arguments.sql:
        print(query.for_casjobs())
        return
    if not arguments.output:
        raise PhotozError("give -o FILE to download, or --sql to print the query")
    if not query.spectra and not arguments.limit:
        console.say(
            [
                "Without spectra this is millions of rows, which takes hours; CasJobs is faster "
                "(see --sql)."
            ]
        )
    options = {
        name: getattr(arguments, name) for name in ("url", "page_rows", "limit", "overwrite")
    }
    with console.progress_bar("fetching") as progress:
        rows = fetch(query, arguments.output, progress=progress, **options)
    console.say([f"Wrote {rows:,} rows to {arguments.output}."])
