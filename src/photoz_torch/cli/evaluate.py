"""`photoz evaluate`."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from photoz_torch.catalog.read import all_have
from photoz_torch.catalog.source import Source
from photoz_torch.catalog.write import check_free
from photoz_torch.cli import console, folders
from photoz_torch.cli.saved_model import open_model
from photoz_torch.estimators import Estimator
from photoz_torch.evaluation.catalogue import Catalogue
from photoz_torch.evaluation.concerns import about_training, concerns
from photoz_torch.evaluation.condition import Condition
from photoz_torch.evaluation.nz import can_be_binned, checked_bins
from photoz_torch.evaluation.score import Score
from photoz_torch.evaluation.selection import BY_REDSHIFT, Labels
from photoz_torch.files import locked
from photoz_torch.modelfile.archive import checksum, model_path
from photoz_torch.papers.near_far import near_and_far
from photoz_torch.predict.job import with_trained_id
from photoz_torch.report.board import board_settings, start_board
from photoz_torch.report.results import Objects, ScoredRun
from photoz_torch.run_folder import (
    BOARD,
    PREDICTIONS,
    RESULTS,
    check_no_run_loses,
)
from photoz_torch.tomography import HeldOut, tomography


def _class_column(model: Estimator, sources: Sequence[Source], given: str | None) -> str | None:
    if given:
        model.predictor_.classes.require(
            "--classes needs a model that was trained with data.classes or data.filters"
        )
    trained = model.provenance_.get("classes")
    is_there = trained and (trained == BY_REDSHIFT or all_have(sources, trained))
    return given or (trained if is_there else None)


def _with_corrected_bins(model: Estimator, score: Score, spectra: HeldOut) -> Score:
    """With what `photoz nz` would say of the same rows, whose redshifts it does not see."""
    if not score.bins:
        return score
    edges = np.unique([(part.low, part.high) for part in score.bins])
    features = score.features[can_be_binned(score.rows)]
    found = {part.low: part for part in tomography(model, features, edges, spectra).bins}
    bins = []
    for part in score.bins:
        bins.append(replace(part, mean=found[part.low].mean, mean_error=found[part.low].mean_error))
    return replace(score, bins=bins)


def _check_folder(folder: Path, overwrite: bool) -> None:
    check_no_run_loses(folder / "metrics.json")
    folders.check_unused(folder, RESULTS, overwrite)


def run(arguments: Namespace) -> None:
    folder = arguments.output
    if arguments.bins is not None:
        checked_bins(arguments.bins)
    _check_folder(folder, arguments.overwrite)
    model, sources, photometry = open_model(arguments)
    inputs = [source.path for source in sources]
    check_free(folder / PREDICTIONS, inputs, arguments.overwrite)
    trained = model.provenance_
    id_column = arguments.id
    if not id_column:
        sources, id_column = with_trained_id(model, sources)
    labels = Labels(
        redshift=arguments.redshift or trained.get("redshift") or "redshift",
        classes=_class_column(model, sources, arguments.classes),
        id=id_column,
    )

    where = None if arguments.where is None else Condition(arguments.where)
    catalogue = Catalogue(model, sources, photometry, labels, where, arguments.bins)
    overview = catalogue.overview()
    data, drawn = overview.summary, overview.drawn
    folders.show_data(data)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        _check_folder(folder, arguments.overwrite)  # another job may have come
        folders.mark_unfinished(folder)
        provenance = folders.predictions_provenance(model, data)
        with console.progress_bar("scoring") as progress:
            score = catalogue.score(overview, folder / PREDICTIONS, provenance, progress)
        about_bins = []
        if arguments.bins is not None:
            if spectra := HeldOut.of_run(model, arguments.model):
                score = _with_corrected_bins(model, score, spectra)
            else:
                about_bins.append(
                    "The model's run has no spectra at hand, so only the stack is tested."
                )
        results = ScoredRun(
            model=model,
            data=data,
            split={"test": data.rows_selected},
            score=score,
            near_far=near_and_far(model, score.rows),
            concerns=about_training(model, overview.seen_in_training)
            + about_bins
            + concerns(model, data, score),
            selected=Objects(drawn.features, drawn.z, drawn.lrg),
            tested_lrg=drawn.lrg,
            catalogue=drawn.features,
            details={
                "seen_in_training": overview.seen_in_training,
                "trained_on_simulation": trained.get("simulated", False),
                "bins": arguments.bins,
                "model_sha256": checksum(model_path(arguments.model).read_bytes()),
            },
        )
        with folders.new_board(folder):
            start_board(folder / BOARD, board_settings(model, data))
        folders.write_results(folder, results, report=True, curves=True)
