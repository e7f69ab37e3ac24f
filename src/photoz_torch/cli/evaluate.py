"""`photoz evaluate`."""

from argparse import Namespace

from photoz_torch.catalog.read import name_line_in_errors
from photoz_torch.catalog.write import check_free
from photoz_torch.cli import console, folders
from photoz_torch.cli.saved_model import open_model
from photoz_torch.evaluation.catalogue import Catalogue
from photoz_torch.evaluation.concerns import about_training, concerns
from photoz_torch.evaluation.condition import Condition
from photoz_torch.evaluation.selection import Labels
from photoz_torch.files import locked
from photoz_torch.papers.near_far import near_and_far
from photoz_torch.predict.job import with_trained_id
from photoz_torch.report.board import board_settings, start_board
from photoz_torch.report.results import Objects, RunResults


def run(arguments: Namespace) -> None:
    folder = arguments.output
    folders.check_unused(folder, folders.RESULTS, arguments.overwrite)
    model, sources, recipe = open_model(arguments)
    inputs = [source.path for source in sources]
    check_free(folder / folders.PREDICTIONS, inputs, arguments.overwrite)
    trained = model.provenance_
    id_column = arguments.id
    if not id_column:
        sources, id_column = with_trained_id(model, sources)
    labels = Labels(
        redshift=arguments.redshift or trained.get("redshift") or "redshift", id=id_column
    )

    where = None if arguments.where is None else Condition(arguments.where)
    catalogue = Catalogue(model, sources, recipe, labels, where)
    with name_line_in_errors(sources):
        overview = catalogue.overview()
    data, drawn = overview.summary, overview.drawn
    folders.show_data(data)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        folders.check_unused(folder, folders.RESULTS, arguments.overwrite)  # another may have come
        folders.mark_unfinished(folder)
        provenance = folders.predictions_provenance(model, data)
        with console.progress_bar("scoring") as progress:
            score = catalogue.score(overview, folder / folders.PREDICTIONS, provenance, progress)
        simulated = trained.get("simulated", False)
        results = RunResults(
            model=model,
            data=data,
            split={"test": data.rows_selected},
            score=score,
            near_far=near_and_far(model, score.rows),
            concerns=about_training(overview.seen_in_training, simulated)
            + concerns(model, data, score),
            selected=Objects(drawn.features, drawn.z, drawn.lrg),
            tested_lrg=drawn.lrg,
            details={
                "seen_in_training": overview.seen_in_training,
                "trained_on_simulation": simulated,
            },
        )
        with folders.new_board(folder):
            start_board(folder / folders.BOARD, board_settings(model, data))
        folders.write_results(folder, results, report=True, curves=True)
