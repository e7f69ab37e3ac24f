"""One training run, from plain settings to a run folder."""

import shlex
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.base import clone

from photoz_torch.catalog import write_table
from photoz_torch.catalog.columns import locate
from photoz_torch.cli import console, folders, trainer
from photoz_torch.cli.main import explain
from photoz_torch.cli.settings import Config, RunSettings
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.saving import save
from photoz_torch.evaluation.concerns import about_training, concerns, concerns_without_spectra
from photoz_torch.evaluation.experiment import Experiment, Trained, Validation
from photoz_torch.evaluation.metrics import Rows
from photoz_torch.evaluation.runs import read_run
from photoz_torch.evaluation.score import prediction_descriptions, predictions_table
from photoz_torch.evaluation.selection import select
from photoz_torch.evaluation.sweep import Sweep, cost_of
from photoz_torch.evaluation.weights import TARGET_ROWS, read_target
from photoz_torch.files import locked, write_text
from photoz_torch.modelfile.archive import checksum, save_fingerprints
from photoz_torch.papers.genetic import gain_over_all_features
from photoz_torch.papers.near_far import near_and_far
from photoz_torch.photometry import Features
from photoz_torch.photometry.sampling import training_share
from photoz_torch.report.board import board_settings, start_board
from photoz_torch.report.data_plots import POINTS
from photoz_torch.report.results import Objects, Run, ScoredRun, UnscoredRun
from photoz_torch.report.sweep import sweep_table, write_sweep
from photoz_torch.run_folder import (
    BOARD,
    CONFIG,
    FOLDS,
    MODEL,
    OUT_OF_FOLD,
    PREDICTIONS,
    SPECTRA,
)
from photoz_torch.tomography import run_files


def train(config: Config, folder: Path, overrides: dict[str, str], in_sweep: bool) -> float | None:
    """Returns the objective on the validation rows, if they are scored, with lower as better."""
    settings = RunSettings.of(config, in_sweep)
    with locked(folder):
        resumed = folders.check_free_or_resumable(folder, config)
        experiment = _prepare(settings, folder)
        if settings.trainer.get("fast_dev_run"):
            experiment.train()
            console.say(["The trial of trainer.fast_dev_run has passed. Nothing is saved."])
            return None
        with folders.checkpoints(folder, config) as checkpoints:
            experiment = replace(
                experiment, model=clone(experiment.model).set_if_known(checkpoint=checkpoints)
            )
            with nullcontext() if resumed else folders.new_board(folder):
                start_board(folder / BOARD, _board_settings(settings, experiment, overrides))
                trained = _fit(folder, settings, experiment, in_sweep)
            _save_model(folder, settings, experiment, trained)
            try:
                validation = _report(folder, settings, experiment, trained, overrides)
            except BrokenPipeError:
                raise
            except Exception as error:
                # Whatever it is, the user must hear that the fit is not lost.
                raise PhotozError(
                    f"{explain(error)}. The model itself is saved, as {folder / MODEL}"
                ) from error
    console.say([f"Model: {folder / MODEL}"])
    return cost_of(validation.figures, settings.objective) if validation else None


def _board_settings(
    settings: RunSettings, experiment: Experiment, overrides: dict[str, str]
) -> Config:
    """With the options of the command line, numbers as numbers."""
    given: Config = dict(overrides)
    for key, text in overrides.items():
        with suppress(ValueError):
            given[key] = float(text)
    return board_settings(settings.model, experiment.spectra.summary) | given


def _fit(folder: Path, settings: RunSettings, experiment: Experiment, in_sweep: bool) -> Trained:
    if not settings.trains_networks:
        return experiment.train()
    if not in_sweep:
        option = shlex.quote(f"hydra.run.dir={folder}")
        console.say([f"If this run is stopped, add {option} to resume it."])
    arguments = trainer.for_main_fit(settings.trainer, folder, folder / BOARD)
    return experiment.train(trainer=arguments)


def _report(
    folder: Path,
    settings: RunSettings,
    experiment: Experiment,
    trained: Trained,
    overrides: dict[str, str],
) -> Validation | None:
    """Everything that follows the fit."""
    write_text(folder / CONFIG, folders.config_text(settings.config))
    curves = not (settings.trains_networks and trainer.logs_live(settings.trainer))
    if not experiment.has_spectra:
        run = _without_scores(settings, experiment, trained.model, overrides)
        folders.write_results(folder, run, settings.config["report"], curves)
        return None

    saved, rows = None, trained.fitted_rows
    arguments = experiment.arguments(trained.features, rows)
    run_files.save_spectra(folder / MODEL, arguments, experiment.spectra.weight[rows])
    validation = experiment.validate(trained) if settings.plan.folds else None
    if validation and validation.folds:
        path = folder / OUT_OF_FOLD
        _write_rows(path, settings, experiment, trained, validation.held_out, validation.rows)
        run_files.save_folds(folder / MODEL, validation.folds)
    if not experiment.has_test_rows:
        console.say(["For the report, a second model is fitted with test rows held out."])
        saved, experiment = trained, experiment.with_test_rows()
        trained = experiment.train()
    results = _assess(settings, experiment, trained, overrides)
    details = results.details | {"model_sha256": checksum((folder / MODEL).read_bytes())}
    validation = validation or experiment.validate(trained)
    results = replace(results, saved=saved, validation=validation, details=details)
    path = folder / PREDICTIONS
    _write_rows(path, settings, experiment, trained, trained.split.test, results.score.rows)
    folders.write_results(folder, results, settings.config["report"], curves)
    return results.validation


def _prepare(settings: RunSettings, folder: Path) -> Experiment:
    spectra = select(settings.load_data(), settings.model, settings.labels, settings.selection)
    folders.show_data(spectra.summary)
    target = None
    if sources := settings.find_target(spectra.features.photometry):
        target = read_target(sources, spectra.features, settings.config["seed"])
    if len(unlabelled := spectra.features[spectra.unlabelled]):
        unlabelled = unlabelled.thinned(TARGET_ROWS)
        target = Features.concatenate([target, unlabelled]) if target else unlabelled
    arguments = trainer.for_other_fits(settings.trainer, folder)
    return Experiment(
        model=clone(settings.model).set_if_known(trainer=arguments or None),
        spectra=spectra,
        plan=settings.plan,
        even=settings.even_weights,
        target=target,
        search=settings.search,
        init_from=settings.init_from,
    )


def _save_model(
    folder: Path, settings: RunSettings, experiment: Experiment, trained: Trained
) -> None:
    data = experiment.spectra.summary
    earlier = settings.init_from.provenance_ if settings.init_from else {}
    trained.model.provenance_ |= {
        "description": data.description,
        "simulated": data.simulated or earlier.get("simulated", False),
        "checksum": data.checksum,
        "redshift": settings.labels.redshift,
        "id": settings.labels.id,
    }
    if settings.labels.classes:
        trained.model.provenance_["classes"] = settings.labels.classes
    if settings.init_from:
        trained.model.provenance_["init_from"] = earlier.get("description")
    folders.mark_unfinished(folder)
    for name in (SPECTRA, FOLDS):  # they are the earlier model's
        (folder / name).unlink(missing_ok=True)
    save(trained.model, folder / MODEL)
    save_fingerprints(trained.model.fingerprints_, folder / MODEL)


def _without_scores(
    settings: RunSettings, experiment: Experiment, model: Estimator, overrides: dict[str, str]
) -> Run:
    spectra = experiment.spectra
    catalogue = (experiment.target or spectra.features[spectra.selected]).thinned(POINTS)
    columns = model.predict_columns(catalogue)
    found = concerns_without_spectra(model, spectra.summary, columns["flags"])
    if path := settings.config["data"]["test_path"]:
        found.append(f"Without data.redshift, {path} was not read.")
    details = {"validated": False, "overrides": overrides}
    return UnscoredRun(
        columns=columns,
        model=model,
        data=spectra.summary,
        concerns=found,
        catalogue=catalogue,
        details=details,
    )


def _assess(
    settings: RunSettings, experiment: Experiment, trained: Trained, overrides: dict[str, str]
) -> ScoredRun:
    spectra, score = experiment.spectra, experiment.test(trained)
    selected, lrg = spectra.selected, spectra.lrg
    features = spectra.features[selected]
    chose_features = trained.search is not None and trained.search["kind"] == "genetic"
    origin = {"init_from": str(settings.config["init_from"])} if settings.init_from else {}
    return ScoredRun(
        model=trained.model,
        data=spectra.summary,
        split=trained.split.sizes(),
        score=score,
        near_far=near_and_far(trained.model, score.rows),
        concerns=[
            *_about_old_model(settings.init_from, score.features),
            *experiment.test_file_mismatches(trained),
            *experiment.target_mismatches(trained),
            *concerns(trained.model, spectra.summary, score),
        ],
        selected=Objects(features, spectra.z[selected], None if lrg is None else lrg[selected]),
        tested_lrg=None if lrg is None else lrg[trained.split.test],
        catalogue=experiment.target or features,
        search=trained.search,
        gain=gain_over_all_features(experiment, trained) if chose_features else None,
        repeats=experiment.repeat(),
        ablation=settings.ablation.run(experiment) if settings.ablation else None,
        details={"objective": settings.objective, "overrides": overrides} | origin,
    )


def _about_old_model(old: Estimator | None, tested: Features) -> list[str]:
    if old is None:
        return []
    found = about_training(old, training_share(tested, old.fingerprints_))
    return [f"Before it was fine-tuned: {text}" for text in found]


def _write_rows(
    path: Path,
    settings: RunSettings,
    experiment: Experiment,
    trained: Trained,
    which: np.ndarray,
    rows: Rows,
) -> None:
    """Write the scored `rows`, which are those of the mask `which`."""
    table, ids = experiment.spectra.dataset.table, {}
    for wanted in settings.labels.identifiers:
        name = locate(table.column_names, wanted)[0]
        ids[name] = table[name].filter(which)
    write_table(
        path,
        predictions_table(rows, np.flatnonzero(which), ids),
        prediction_descriptions(trained.model),
        folders.predictions_provenance(trained.model, experiment.spectra.summary),
    )


def finish_sweep(folder: Path, runs: Sequence[Path]) -> None:
    ordered = sorted(runs, key=lambda run: run.name.zfill(20))
    sweep = Sweep.of([read_run(run, run.name) for run in ordered])
    write_sweep(folder, sweep)
    folders.write_json(folder / "sweep.json", sweep.to_json())
    console.show(sweep_table(sweep))
    console.say([f"Summary: {folder / 'sweep.html'}"])
