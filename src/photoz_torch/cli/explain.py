"""`photoz explain`."""

from argparse import Namespace

from photoz_torch.catalog.columns import locate
from photoz_torch.catalog.write import check_free
from photoz_torch.cli import console
from photoz_torch.cli.saved_model import open_model
from photoz_torch.errors import PhotozError
from photoz_torch.explanation import explain_objects
from photoz_torch.explanation.choosing import choose_objects
from photoz_torch.photometry.stream import Stream
from photoz_torch.predict.job import with_trained_id
from photoz_torch.report import explanation as report


def run(arguments: Namespace) -> None:
    page, id_column = arguments.output, arguments.id
    model, sources, photometry = open_model(arguments)
    for path in (page, *report.figure_files(page)):
        check_free(path, [source.path for source in sources], arguments.overwrite)
    if not id_column:
        sources, id_column = with_trained_id(model, sources)
    if arguments.ids and not id_column:
        raise PhotozError("name the column that holds those IDs, with --id")

    stream = Stream(model.reader(photometry), sources, [id_column] if id_column else [])
    chunks = (
        (features, table[locate(table.column_names, id_column)[0]] if id_column else None)
        for table, features, *_ in stream
    )
    features, names = choose_objects(chunks, arguments.ids)
    found = explain_objects(model, features, names, report.known_spectra(model, arguments.model))
    report.write_explanations(page, model, found)
    for each in found:
        console.say(["", f"{each.name}:", *report.summary(each, model)])
    warnings = [f"Warning: {text}" for text in stream.findings.mismatches]
    console.say(["", *warnings, *model.describe().caveats, f"Page: {page}"])
