"""`explain`, and its page: for each object a figure, its fluxes, and what it might be."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from photoz_torch.catalog.columns import as_table, column_names, locate, to_arrow
from photoz_torch.description import Table
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.saving import load
from photoz_torch.explanation import Explanation, explain_objects
from photoz_torch.explanation.choosing import choose_objects
from photoz_torch.explanation.objects import KnownSpectra, Neighbors
from photoz_torch.explanation.templates import SECOND, TemplateFits
from photoz_torch.files import atomic
from photoz_torch.outputs import Flag
from photoz_torch.photometry import Photometry
from photoz_torch.report.explanation_plots import Fluxes, draw, in_order
from photoz_torch.report.page import Section, write_page
from photoz_torch.report.style import finish, styled
from photoz_torch.tomography.run_files import load_spectra

_HOW_TO_READ = (
    "The black p(z) is the model's own, as photoz predict gives it. The others come from fitting "
    "every simulated galaxy and quasar to the object, with and without their numbers as a prior.",
    "Each chi squared is that of the fluxes, plus that of the changes to the typical spectrum. "
    "Compare the sums. The likeliest of each class is chosen with the prior.",
    "Fluxes are corrected for any extinction, and for the fitted zero points.",
)
_NO_FILTERS = "No spectra are fitted: that takes a model that this release trained with filters."


def explain(
    model: Estimator | str | PathLike,
    X: Any,
    output: str | PathLike | None = None,
    *,
    id: str | None = None,
    ids: Sequence[Any] | None = None,
    photometry: Photometry | None = None,
) -> list[Explanation]:
    """The evidence for some objects' redshifts.

    Args:
        model: A fitted model or its file. A run's folder also gives the nearest training spectra.
        X: A table, or one object.
        output: An HTML page to write, with its figures in a folder beside it.
        id: The column of IDs. Without one, rows are numbered from 0.
        ids: Those of the objects. By default, all rows.
        photometry: How `X` is written, if not as the training set was.
    """
    fitted = model if isinstance(model, Estimator) else load(model)
    table, column = as_table(X), None
    features = fitted.features(table, photometry)
    if id is not None:
        column = to_arrow(table[locate(column_names(table) or [], id)[0]])
    spectra = None if isinstance(model, Estimator) else known_spectra(fitted, model)
    found = explain_objects(fitted, *choose_objects([(features, column)], ids), spectra)
    if output is not None:
        write_explanations(Path(output), fitted, found)
    return found


def known_spectra(model: Estimator, run: str | PathLike) -> KnownSpectra | None:
    rows = load_spectra(model, run)
    return rows and KnownSpectra.of(*rows)


def figures_folder(page: Path) -> Path:
    if page.suffix.lower() not in (".html", ".htm"):
        raise PhotozError(f"the page's name must end in .html; got {page.name}")
    return page.with_name(f"{page.stem}_figures")


def figure_files(page: Path) -> list[Path]:
    """Those of an earlier page of this name."""
    folder = figures_folder(page)
    return [*folder.glob("object_[0-9]*.png"), *folder.glob("object_[0-9]*.pdf")]


def summary(found: Explanation, model: Estimator) -> list[str]:
    columns, lines = found.columns, []
    if np.isfinite(columns["z_phot"]):
        lowest, low, high, highest = found.pdf.quantile([0.025, 0.16, 0.84, 0.975])[0]
        lines.append(
            f"z = {columns['z_phot']:.3f}; 68% from {low:.3f} to {high:.3f}, and 95% from "
            f"{lowest:.3f} to {highest:.3f}."
        )
        classes = model.predictor_.classes
        pairs = zip(classes.labels, classes.columns, strict=True)
        if shares := [f"{label} {columns[column.name]:.1%}" for label, column in pairs]:
            lines.append(f"Classes: {', '.join(shares)}.")
    flags = [
        flag for flag in Flag if int(columns["flags"]) & flag & ~model.predictor_.constant_flags
    ]
    return lines + [f"Flag {flag.value}: {flag.meaning}." for flag in flags]


def _number(value: float, prefix: str = "") -> str:
    return f"{prefix}{value:.3f}" if np.isfinite(value) else ""


def _flux_table(found: Explanation) -> Table:
    fluxes, templates = Fluxes.of(found), found.templates
    columns = {"band": list(found.features.photometry.bands), "flux": [], "error": []}
    for flux, error, undetected in zip(*fluxes[:3], strict=True):
        limit = _number(error, "< ") or "undetected"
        columns["flux"].append(limit if undetected else _number(flux) or "unobserved")
        columns["error"].append("" if undetected else _number(error))
    if templates:
        columns["correction"] = [f"{gain:.3f}" for gain in templates.gain]
        columns["error in the fits"] = [*map(_number, fluxes.scale * templates.error)]
        for role in in_order(templates):
            columns[role] = [*map(_number, fluxes.scale * templates.fits[role].model_flux)]
    rows = list(zip(*columns.values(), strict=True))
    return Table(f"Fluxes, in {fluxes.unit}", list(columns), rows)


def fits_table(templates: TemplateFits) -> Table:
    rows = []
    for role in in_order(templates):
        fit, title = templates.fits[role], "second solution" if role == SECOND else f"best {role}"
        rows.append([title, fit.name, f"{fit.chi_squared:.1f}", f"{fit.distortion:.1f}"])
    header = ["", "spectrum", "chi squared of the fluxes", "and of the changes"]
    return Table(f"Fits to {np.isfinite(templates.flux).sum()} bands", header, rows, text_columns=2)


def _neighbors_table(found: Explanation, neighbors: Neighbors) -> Table:
    bands = found.features.photometry.bands

    def cells(mags: np.ndarray) -> list[str]:
        return [f"{mag:.2f}" if np.isfinite(mag) else "" for mag in mags[: len(bands)]]

    rows = [["this object", "", *cells(found.features.mags[0])]]
    for z, distance, mags in zip(*neighbors, strict=True):
        rows.append([f"z = {z:.4f}" if z else "a star", f"{distance:.2f}", *cells(mags)])
    note = "A distance of 1 is a difference of about one error in each band's colour."
    return Table("The nearest training spectra", ["", "distance", *bands], rows, note)


def write_explanations(path: Path, model: Estimator, found: Sequence[Explanation]) -> None:
    """The page, and each figure as PNG and PDF. They replace an earlier page's."""
    folder, is_simulated = figures_folder(path), model.provenance_.get("simulated", False)
    for earlier in figure_files(path):
        earlier.unlink()
    folder.mkdir(parents=True, exist_ok=True)
    sections = []
    for number, each in enumerate(found, 1):
        with styled(), atomic(folder / f"object_{number}.pdf") as scratch:
            figure = draw(each)
            figure.savefig(scratch, format="pdf")
            plot = finish(
                figure,
                f"object_{number}",
                "Fluxes and p(z)",
                "Residuals beyond 4.5 are drawn there. A PDF lies beside the file",
            )
        tables = [fits_table(each.templates)] if each.templates else []
        tables.append(_flux_table(each))
        if each.neighbors:
            tables.append(_neighbors_table(each, each.neighbors))
        sections.append(Section(each.name, summary(each, model), plots=[plot], details=tables))
    about = _HOW_TO_READ if model.predictor_.fit_check else [_NO_FILTERS]
    sections.append(Section("How to read it", [*about, *model.describe().caveats]))
    write_page(path, "The evidence for each redshift", sections, is_simulated, folder.name)
