"""One training run, from plain settings to a run folder."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml

from photoz_torch.catalog import write_table
from photoz_torch.catalog.columns import locate
from photoz_torch.cli import console, folders
from photoz_torch.cli.main import explain
from photoz_torch.cli.settings import Config, RunSettings
from photoz_torch.errors import PhotozError
from photoz_torch.evaluation.concerns import concerns
from photoz_torch.evaluation.experiment import Experiment, Trained
from photoz_torch.evaluation.overlap import smallest_fingerprints
from photoz_torch.evaluation.predictions import prediction_descriptions, predictions_table
from photoz_torch.evaluation.runs import read_run
from photoz_torch.evaluation.selection import select
from photoz_torch.evaluation.sweep import Sweep
from photoz_torch.evaluation.weights import read_target
from photoz_torch.files import locked, write_text
from photoz_torch.modelfile import save
from photoz_torch.papers.genetic import gain_over_all_features
from photoz_torch.papers.near_far import near_and_far
from photoz_torch.report.results import Objects, RunResults
from photoz_torch.report.sweep import sweep_table, write_sweep


def train(config: Config, folder: Path, overrides: dict[str, str], in_sweep: bool) -> None:
    settings = RunSettings.of(config, in_sweep)
    with locked(folder):
        folders.check_config_is_ours(folder, config)
        own_files = (folders.MODEL, *folders.RESULTS)
        folders.check_unused(folder, own_files, config["overwrite"], "overwrite=true")
        experiment = _prepare(settings)
        if "checkpoint" in settings.model.get_params() and not in_sweep:
            option = shlex.quote(f"hydra.run.dir={str(folder)!r}")
            console.say([f"If this run is stopped, add {option} to resume it."])
        trained = experiment.train(checkpoint=str(folder / "checkpoint.pt"))
        _save_model(folder, settings, experiment, trained)
        try:
            write_text(
                folder / folders.CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
            )
            saved = None
            if not experiment.has_test_rows:
                console.say(["For the report, a second model is fitted with test rows held out."])
                saved, experiment = trained, experiment.with_test_rows()
                trained = experiment.train()
            results = replace(_assess(settings, experiment, trained, overrides), saved=saved)
            _write_predictions(folder, settings, experiment, trained, results)
            folders.write_results(folder, results, config["report"])
        except BrokenPipeError:
            raise
        except Exception as error:  # whatever it is, the user must hear that the fit is not lost
            raise PhotozError(
                f"{explain(error)}. The model itself is saved, as {folder / folders.MODEL}"
            ) from error
    console.say([f"Model: {folder / folders.MODEL}"])


def _prepare(settings: RunSettings) -> Experiment:
    spectra = select(settings.load_data(), settings.model, settings.labels, settings.selection)
    folders.show_data(spectra.summary)
    target = None
    if sources := settings.find_target(spectra.features.recipe):
        target = read_target(sources, spectra.features, settings.config["seed"])
    return Experiment(
        model=settings.model,
        spectra=spectra,
        plan=settings.plan,
        even=settings.even_weights,
        target=target,
        search=settings.search,
    )


def _save_model(
    folder: Path, settings: RunSettings, experiment: Experiment, trained: Trained
) -> None:
    data = experiment.spectra.summary
    trained.model.provenance_ = {
        "description": data.description,
        "simulated": data.simulated,
        "checksum": data.checksum,
        "rows": int(trained.fitted_rows.sum()),
        "redshift": settings.labels.redshift,
        "id": settings.labels.id,
        "fingerprints": smallest_fingerprints(trained.features[trained.fitted_rows]),
    }
    folders.mark_unfinished(folder)
    save(trained.model, folder / folders.MODEL)


def _assess(
    settings: RunSettings, experiment: Experiment, trained: Trained, overrides: dict[str, str]
) -> RunResults:
    spectra, score = experiment.spectra, experiment.test(trained)
    selected, lrg = spectra.selected, spectra.lrg
    chose_features = trained.search is not None and trained.search["kind"] == "genetic"
    return RunResults(
        model=trained.model,
        data=spectra.summary,
        split=trained.split.sizes(),
        score=score,
        near_far=near_and_far(trained.model, score.rows),
        concerns=experiment.test_file_mismatches(trained) + concerns(spectra.summary, score),
        selected=Objects(
            spectra.features[selected], spectra.z[selected], None if lrg is None else lrg[selected]
        ),
        tested_lrg=None if lrg is None else lrg[trained.split.test],
        validation=experiment.validate(trained),
        search=trained.search,
        gain=gain_over_all_features(experiment, trained) if chose_features else None,
        repeats=experiment.repeat(),
        ablation=settings.ablation.run(experiment) if settings.ablation else None,
        details={"objective": settings.objective, "overrides": overrides},
    )


def _write_predictions(
    folder: Path,
    settings: RunSettings,
    experiment: Experiment,
    trained: Trained,
    results: RunResults,
) -> None:
    table, test = experiment.spectra.dataset.table, trained.split.test
    ids = {}
    for wanted in settings.labels.identifiers:
        name = locate(table.column_names, wanted)[0]
        ids[name] = table[name].filter(test)
    write_table(
        folder / folders.PREDICTIONS,
        predictions_table(results.score.rows, np.flatnonzero(test), ids),
        prediction_descriptions(results.model),
        folders.predictions_provenance(results.model, results.data),
    )


def finish_sweep(folder: Path, runs: Sequence[Path]) -> None:
    ordered = sorted(runs, key=lambda run: run.name.zfill(20))
    sweep = Sweep.of([read_run(run, run.name) for run in ordered])
    write_sweep(folder, sweep)
    folders.write_json(folder / "sweep.json", sweep.to_json())
    console.show(sweep_table(sweep))
    console.say([f"Summary: {folder / 'sweep.html'}"])
