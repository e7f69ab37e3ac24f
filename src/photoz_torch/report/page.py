"""What a report is made of, the tables of counts that any catalogue has, and the HTML file."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from photoz_torch.description import Table
from photoz_torch.files import atomic, write_text
from photoz_torch.outputs import Flag


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    png: bytes


@dataclass(frozen=True)
class Section:
    title: str
    points: Sequence[str] = ()
    tables: Sequence[Table] = ()
    plots: Sequence[Plot] = ()
    details: Sequence[Table] = ()  # after the plots


def write_page(
    path: Path,
    title: str,
    sections: Sequence[Section],
    simulated: bool = False,
    figures: str = "figures",
) -> None:
    """Write the page, and its figures into a folder beside it. Empty sections are left out."""
    for plot in (plot for section in sections for plot in section.plots):
        (path.parent / figures).mkdir(exist_ok=True)
        with atomic(path.parent / figures / f"{plot.name}.png") as scratch:
            scratch.write_bytes(plot.png)
    from jinja2 import Environment, PackageLoader  # late: the console's tables need no page

    environment = Environment(
        loader=PackageLoader("photoz_torch.report", "."), autoescape=True, trim_blocks=True
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    shown = [section for section in sections if section.points or section.tables or section.plots]
    template = environment.get_template("page.html")
    write_text(
        path,
        template.render(
            title=title,
            sections=shown,
            simulated=simulated,
            figures=figures,
            version=version("photoz-torch"),
        ),
    )


def flags_table(counts: Mapping[str, int], rows: int) -> Table:
    lines = []
    for flag in Flag:
        if count := counts.get(flag.key, 0):
            name = f"{flag.value} {flag.key}: {flag.meaning}"
            lines.append([name, f"{count:,}", f"{count / rows:.1%}"])
    return Table("Flags", ["", "rows", "share"], lines or [["none", "0", ""]])


def measurements_table(counts: Mapping[str, Mapping[str, int]]) -> Table:
    """How many values of each kind each magnitude or flux column held."""

    def with_part(whole: int, part: int, which: str) -> str:
        return f"{whole:,} ({part:,} {which})" if part else f"{whole:,}"

    rows = []
    for column, count in counts.items():
        detected = with_part(count["detected"], count["not_positive"], "of flux <= 0")
        undetected = with_part(count["undetected"], count["with_limit"], "with a limit")
        unobserved = with_part(count["unobserved"], count["invalid"], "of no known marker")
        rows.append([column, detected, undetected, unobserved])
    return Table("Measurements", ["column", "detected", "undetected", "unobserved"], rows)
