"""`photoz evaluate`."""

from argparse import Namespace

from photoz_torch.catalog.columns import has_column
from photoz_torch.catalog.read import common_names, find_sources
from photoz_torch.catalog.write import check_free
from photoz_torch.cli import console
from photoz_torch.cli.applying import open_model
from photoz_torch.cli.folders import RESULTS, check_unused, write_results
from photoz_torch.datasets.named import load_files
from photoz_torch.evaluation.overlap import shared_fraction
from photoz_torch.evaluation.sample import Labels, Selection, select
from photoz_torch.evaluation.score import score
from photoz_torch.report.prose import about_data


def run(arguments: Namespace) -> None:
    check_unused(arguments.output, RESULTS, arguments.overwrite)
    model = open_model(arguments)
    trained = model.provenance_
    sources = find_sources(arguments.inputs, model.photometry_.mag_columns)
    check_free(arguments.output / "predictions.parquet", [source.path for source in sources], arguments.overwrite)
    usual_id = trained["id"] if trained.get("id") and has_column(common_names(sources), trained["id"]) else None
    labels = Labels(redshift=arguments.redshift or trained.get("redshift", "redshift"), id=arguments.id or usual_id)
    dataset = load_files(
        arguments.inputs, None, model.photometry_, labels.required, labels.optional, labels.identifiers
    )
    sample = select(dataset, model, model.features(dataset.table), labels, Selection())
    console.say(about_data(sample.summary()))

    features = sample.features[sample.selected]
    scored = score(model, features, sample.z[sample.selected])
    results = {
        "split": {"test": len(features)},
        "test": scored.metrics,
        "seen_in_training": shared_fraction(features, trained.get("sketch", [])),
        "trained_on_simulation": trained.get("simulated", False),
    }
    write_results(arguments.output, model, sample, sample.selected, scored, results, report=True)
