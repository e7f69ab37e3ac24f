"""`photoz predict`."""

from argparse import Namespace

from photoz_torch.catalog.columns import position_columns
from photoz_torch.catalog.read import find_sources
from photoz_torch.cli import console
from photoz_torch.cli.applying import open_model
from photoz_torch.errors import PhotozError
from photoz_torch.modelfile import model_path
from photoz_torch.predict import Request, default_grid, predict_files
from photoz_torch.report import prose, tables


def run(arguments: Namespace) -> None:
    if not arguments.pdf and (arguments.pdf_zmax, arguments.pdf_points) != (None, None):
        raise PhotozError("--pdf-zmax and --pdf-points need --pdf FILE.hdf5")
    model = open_model(arguments)
    position = None
    if arguments.by_stripe:
        first = find_sources(arguments.inputs[0], model.photometry_.mag_columns)[0]
        position = position_columns(first.names, arguments.radec, "--radec")
    grid = default_grid(model, arguments.pdf_zmax, arguments.pdf_points)
    with console.progress_bar("predicting") as progress:
        summary = predict_files(
            model,
            arguments.inputs,
            arguments.output,
            Request(id=arguments.id, keep=arguments.keep, grid=grid, position=position),
            pdf=arguments.pdf,
            overwrite=arguments.overwrite,
            cluster=arguments.scheduler or arguments.workers,
            protect=[model_path(arguments.model)],
            progress=progress,
        )
    console.show(tables.flags(summary.flags, summary.rows))
    notes = prose.about_flags(summary.flags, summary.rows)
    if summary.ruined_id:
        notes.append(f"IDs such as {summary.ruined_id} were rounded before they got here, probably by a spreadsheet.")
    if model.provenance_.get("simulated"):
        notes.append("The model was trained on simulated data, so its redshifts for real objects mean nothing.")
    written = f"{arguments.output}{f' and {arguments.pdf}' if arguments.pdf else ''}"
    console.say(["", f"Wrote {summary.rows:,} rows to {written}; {summary.clean:,} have no flag.", *notes])
