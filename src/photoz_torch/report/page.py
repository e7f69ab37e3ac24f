"""What a report is made of, and how it becomes one self-contained HTML file."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from photoz_torch import __version__
from photoz_torch.description import Table
from photoz_torch.files import atomic, write_text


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


def write_page(
    path: Path, title: str, sections: Sequence[Section], simulated: bool = False
) -> None:
    """Write the page, and its figures into `figures/` beside it. Empty sections are left out."""
    for plot in (plot for section in sections for plot in section.plots):
        (path.parent / "figures").mkdir(exist_ok=True)
        with atomic(path.parent / "figures" / f"{plot.name}.png") as scratch:
            scratch.write_bytes(plot.png)
    from jinja2 import Environment, PackageLoader  # late: the console's tables need no page

    environment = Environment(
        loader=PackageLoader("photoz_torch.report", "."), autoescape=True, trim_blocks=True
    )
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    shown = [section for section in sections if section.points or section.tables or section.plots]
    template = environment.get_template("page.html")
    write_text(
        path, template.render(title=title, sections=shown, simulated=simulated, version=__version__)
    )
