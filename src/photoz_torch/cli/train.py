"""One training run, from plain settings to a run folder."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import yaml

from photoz_torch.cli import console, settings
from photoz_torch.cli.folders import RESULTS, check_unused, mark_unfinished, write_json, write_results
from photoz_torch.errors import PhotozError, check_choice
from photoz_torch.estimators import MixtureEnsemble
from photoz_torch.evaluation.ablation import ablate
from photoz_torch.evaluation.compare import read_results
from photoz_torch.evaluation.experiment import Experiment
from photoz_torch.evaluation.overlap import sketch
from photoz_torch.evaluation.sample import select
from photoz_torch.evaluation.weights import read_target
from photoz_torch.files import write_text
from photoz_torch.modelfile import save
from photoz_torch.report.prose import about_data
from photoz_torch.report.sweep import summarize_sweep


def train(config: settings.Config, folder: Path, overrides: dict[str, str], in_sweep: bool) -> None:
    split, weights = config["split"], config["weights"]
    for name, value in (
        ("report", config["report"]),
        ("overwrite", config["overwrite"]),
        ("weights.even", weights["even"]),
    ):
        check_choice(name, value, (True, False))
    if weights["even"] and weights["target"]:
        raise PhotozError("weights.even and weights.target pull different ways; choose one")
    check_unused(folder, ("model.photoz", *RESULTS), config["overwrite"], "overwrite=true")
    model, labels, selection = settings.model(config), settings.labels(config), settings.selection(config)
    search, objective = settings.search(config), settings.objective(config, model)

    dataset = settings.dataset(config, model)
    sample = select(dataset, model, model.training_features(dataset.table), labels, selection)
    data = sample.summary()
    console.say(about_data(data))
    if isinstance(model, MixtureEnsemble) and not in_sweep:
        console.say([f"If this run is stopped, add {shlex.quote(f'hydra.run.dir={str(folder)!r}')} to resume it."])
    experiment = Experiment(
        model=model,
        sample=sample,
        seed=config["seed"] if split["seed"] is None else split["seed"],
        validation=split["validation"],
        test=split["test"],
        folds=split["folds"],
        repeats=split["repeats"],
        validate=in_sweep or bool(split["validate"]),
        even=weights["even"],
        target=read_target(weights["target"], sample.features.recipe, config["seed"]) if weights["target"] else None,
        search=search,
        checkpoint=str(folder / "checkpoint.pt"),
    )
    fitted, rows, score, results = experiment.run()
    if config["ablation"]["repeats"]:
        results["ablation"] = ablate(experiment, settings.groups(config), config["ablation"]["repeats"])

    used = rows.train | rows.validation
    fitted.provenance_ = {
        **{key: data[key] for key in ("description", "simulated", "checksum")},
        "rows": int(used.sum()),
        "redshift": labels.redshift,
        "id": labels.id,
        "sketch": sketch(sample.features[used]),
    }
    mark_unfinished(folder)
    save(fitted, folder / "model.photoz")
    write_text(folder / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    results |= {"objective": objective, "overrides": overrides}
    write_results(folder, fitted, sample, rows.test, score, results, config["report"])
    console.say([f"Model: {folder / 'model.photoz'}"])


def finish_sweep(folder: Path, runs: Sequence[Path]) -> None:
    ordered = sorted(runs, key=lambda run: run.name.zfill(20))
    table, record = summarize_sweep(folder, {run.name: read_results(run) for run in ordered})
    write_json(folder / "sweep.json", record)
    console.show(table)
    console.say([f"Summary: {folder / 'sweep.html'}"])
