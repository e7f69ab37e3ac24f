"""`photoz nz`."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from photoz_torch.catalog.qp import write_densities
from photoz_torch.catalog.read import all_have
from photoz_torch.catalog.write import check_free
from photoz_torch.cli import console, folders
from photoz_torch.cli.saved_model import find_tables, open_model
from photoz_torch.datasets.files import describe_files
from photoz_torch.errors import PhotozError, check_count
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.catalogue import Catalogue
from photoz_torch.evaluation.condition import Condition
from photoz_torch.evaluation.nz import checked_bins
from photoz_torch.evaluation.selection import Labels
from photoz_torch.files import locked
from photoz_torch.photometry import Photometry
from photoz_torch.photometry.stream import Stream
from photoz_torch.report import nz as report
from photoz_torch.tomography import HeldOut, Tomography, tomography
from photoz_torch.tomography.nz import MOST_REALISATIONS
from photoz_torch.tomography.run_files import MOST_SPECTRA

_JSON, _PAGE, _BEST = "nz.json", "nz.html", "nz.hdf5"
_REALISATIONS = "nz_bin{}.hdf5"


def _new_spectra(
    model: Estimator, arguments: Namespace, photometry: Photometry, where: Condition | None
) -> HeldOut:
    """They are read, cut and checked as `photoz evaluate` would."""
    sources = find_tables(model, arguments.spectra, None, arguments)
    labels = Labels(redshift=arguments.redshift or model.provenance_.get("redshift") or "redshift")
    for name in where.columns if where else ():
        if not all_have(sources, name):
            raise PhotozError(
                f"--where cuts the spectra too, and they have no column {name!r}; add it to them, "
                "or cut the catalogue beforehand"
            )
    overview = Catalogue(model, sources, photometry, labels, where).overview(MOST_SPECTRA)
    return HeldOut.of_catalogue(model, overview)


def _earlier_outputs(folder: Path) -> list[Path]:
    return [
        *(folder / name for name in (_JSON, _PAGE, _BEST)),
        *(folder / "figures" / f"{name}.png" for name in report.FIGURES),
        *folder.glob(_REALISATIONS.format("[0-9]")),
        *folder.glob(_REALISATIONS.format("[0-9][0-9]")),
    ]


def _write_ensembles(folder: Path, result: Tomography, provenance: dict) -> None:
    best = [np.zeros(len(result.z)) if part.nz is None else part.nz for part in result.bins]
    edges = {name: np.array([getattr(x, name) for x in result.bins]) for name in ("low", "high")}
    write_densities(folder / _BEST, result.z, np.array(best), edges, provenance)
    for number, part in enumerate(result.bins, 1):
        if part.realisations is not None:
            path = folder / _REALISATIONS.format(number)
            draws = {"realisation": np.arange(len(part.realisations))}
            write_densities(path, result.z, part.realisations, draws, provenance)


def run(arguments: Namespace) -> None:
    # All that can be refused is, before the folds are fitted.
    checked_bins(arguments.bins)
    check_count("--realisations", arguments.realisations, 2, MOST_REALISATIONS)
    if arguments.redshift and not arguments.spectra:
        raise PhotozError("--redshift names the column of --spectra, and there are none")
    folder = arguments.output
    where = None if arguments.where is None else Condition(arguments.where)
    folders.check_unused(folder, (_JSON, _PAGE, _BEST), arguments.overwrite)
    others = [*filter(None, [arguments.weight]), *(where.columns if where else ())]
    model, sources, photometry = open_model(arguments)
    Stream(model.reader(photometry), sources, others)  # it refuses a missing column
    inputs = [*(source.path for source in sources), *map(Path, arguments.spectra)]
    for path in _earlier_outputs(folder):
        check_free(path, inputs, arguments.overwrite)
    console.say([f"Reading {model.reader(photometry).describe(sources[0].column_units)}."])

    if arguments.spectra:
        spectra: HeldOut | None = _new_spectra(model, arguments, photometry, where)
    else:
        spectra = HeldOut.of_run(model, arguments.model)
    with console.progress_bar("predicting") as progress:
        result = tomography(
            model,
            sources,
            arguments.bins,
            spectra,
            weight=arguments.weight,
            where=arguments.where,
            photometry=photometry,
            realisations=arguments.realisations,
            progress=progress,
        )

    about = {
        "catalogue": describe_files(sources),
        "weight": arguments.weight,
        "where": arguments.where,
        "training": model.provenance_.get("description"),
        "simulated": model.provenance_.get("simulated", False),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        for path in _earlier_outputs(folder):
            check_free(path, inputs, arguments.overwrite)  # another job may have come
            path.unlink(missing_ok=True)
        _write_ensembles(folder, result, about)
        report.write_report(folder / _PAGE, result, about["catalogue"], about["simulated"])
        folders.write_json(folder / _JSON, about | result.to_json())
    for table in report.tables(result):
        console.show(table)
    console.say(["", *report.summary(result), "To keep in mind:"])
    console.say(f"- {text}" for text in result.concerns)
    console.say([f"Report: {folder / _PAGE}"])
