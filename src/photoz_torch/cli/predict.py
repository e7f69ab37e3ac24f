"""`photoz predict`."""

from argparse import Namespace

from photoz_torch.catalog.columns import position_columns
from photoz_torch.catalog.formats import FileOptions
from photoz_torch.cli import console, one_object
from photoz_torch.cli.saved_model import open_model
from photoz_torch.errors import PhotozError
from photoz_torch.modelfile.archive import model_path
from photoz_torch.outputs import Flag, about_flags, without
from photoz_torch.photometry.sampling import about_seen_rows
from photoz_torch.predict import Request, default_grid, predict_files
from photoz_torch.report.page import flags_table, measurements_table


def run(arguments: Namespace) -> None:
    if one_object.is_given(arguments.inputs):
        one_object.run(arguments)
        return
    if arguments.output is None:
        raise PhotozError("name the file to write, with -o; see photoz predict --help")
    if not arguments.pdf and (arguments.pdf_zmax, arguments.pdf_points) != (None, None):
        raise PhotozError("--pdf-zmax and --pdf-points need --pdf FILE.hdf5")
    model, sources, photometry = open_model(arguments)
    console.say([f"Reading {model.reader(photometry).describe(sources[0].column_units)}."])
    position = None
    if arguments.by_stripe:
        position = position_columns(sources[0].names, arguments.radec, "--radec")
    grid = default_grid(model, arguments.pdf_zmax, arguments.pdf_points)
    with console.progress_bar("predicting") as progress:
        summary = predict_files(
            model,
            sources,
            arguments.output,
            Request(
                id=arguments.id,
                keep=arguments.keep,
                grid=grid,
                mixture=arguments.mixture,
                position=position,
                photometry=photometry,
                p_above=arguments.p_above,
                absent=arguments.absent,
                files=FileOptions(arguments.format, arguments.names),
            ),
            pdf=arguments.pdf,
            overwrite=arguments.overwrite,
            cluster=arguments.scheduler or arguments.workers,
            protect=[model_path(arguments.model)],
            progress=progress,
        )
    if summary.measurements:
        console.show(measurements_table(summary.measurements))
    constant = model.predictor_.constant_flags
    telling = without(summary.flags, constant)
    console.show(flags_table(telling, summary.rows))
    notes = [f"Warning: {text}" for text in summary.mismatches]
    notes += about_flags(telling, summary.rows)
    if summary.flags[Flag.OUTSIDE_COVERAGE.key] > 0.9 * summary.rows and not summary.mismatches:
        notes.append("Check the columns and units in the line above that begins with Reading.")
    if summary.ruined_id:
        notes.append(
            f"IDs such as {summary.ruined_id} were rounded before they got here, probably by a "
            "spreadsheet."
        )
    notes += about_seen_rows(summary.seen_in_training)
    notes += model.describe().caveats
    written = f"{arguments.output}{f' and {arguments.pdf}' if arguments.pdf else ''}"
    clean = f"{summary.clean:,} have no flag"
    if constant:
        clean += f" but {constant}, which a model without spectra gives every row"
    console.say(["", f"Wrote {summary.rows:,} rows to {written}; {clean}.", *notes])
