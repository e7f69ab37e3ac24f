"""The commands and their options."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from pathlib import Path
from typing import Any, NoReturn

from photoz_torch import __version__
from photoz_torch.reading_options import Form, flags

_TABLE = "a .parquet, .fits, .hdf5 or .csv file"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see {self.prog} --help\n")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _numbers(text: str) -> list[float]:
    return list(map(float, _names(text.strip("[]"))))


def _bins(text: str) -> int | list[float]:
    try:
        return int(text) if text.isdigit() else _numbers(text)
    except ValueError:
        raise ArgumentTypeError(f"give edges, as 0,0.3,0.6,3, or a number; got {text!r}") from None


def _redshifts(text: str) -> list[float]:
    try:
        return _numbers(text)
    except ValueError:
        raise ArgumentTypeError(f"give redshifts, as 6 or 4,6.5; got {text!r}") from None


def _shares(text: str) -> dict[str, float]:
    pairs = (item.replace(":", "=").rpartition("=") for item in _names(text.strip("{}")))
    try:
        return {name: float(share) for name, _, share in pairs}
    except ValueError:
        raise ArgumentTypeError(f"give shares, as star=0.1,qso=0.02; got {text!r}") from None


def _output(command: ArgumentParser, what: str, required: bool = True) -> None:
    command.add_argument("-o", "--output", type=Path, required=required, help=what)
    command.add_argument(
        "--overwrite", action="store_true", help="replace an earlier output; never an input"
    )


def _text_files(command: ArgumentParser, prefix: str = "") -> None:
    add = command.add_argument_group("if a text file does not describe itself").add_argument
    add(
        f"--{prefix}format",
        metavar="NAME",
        help="such as csv, blanks, ipac or latex; by default it is recognised",
    )
    add(
        f"--{prefix}names",
        type=_names,
        metavar="COL,...",
        help="the names of all columns, in order; they replace any header",
    )


def _model(command: ArgumentParser) -> None:
    command.add_argument(
        "model",
        metavar="MODEL",
        help="a run folder or its model.photoz; or sdss, which is built in",
    )


def _id(command: ArgumentParser) -> None:
    command.add_argument(
        "--id", metavar="COL", help="the ID column; by default the training set's, if it is there"
    )


def _model_and_catalogue(command: ArgumentParser, more: str = "") -> None:
    _model(command)
    command.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help=f"files, globs or folders; FILE#PART picks a table{more}",
    )
    command.add_argument(
        "--priors",
        type=_shares,
        metavar="CLASS=SHARE,...",
        help="the catalogue's mix of classes, if it is not the one that the model learned",
    )
    command.add_argument(
        "--tolerance",
        type=float,
        metavar="SHARE",
        help="the share of the CDE loss that an ensemble may give up for speed; 0 for none",
    )
    command.add_argument("--device", default="cpu", help="cpu (default), cuda, cuda:N or auto")
    _text_files(command)
    _reading_options(command)


def _reading_options(command: ArgumentParser) -> None:
    about = (
        "In a PATTERN, % stands for the band. VALUES are a word, numbers as 99,-1, or numbers by "
        "band as j=0.9,k=1.85; before a minus, write = in place of the blank."
    )
    title = "if the catalogue is written otherwise than the training set"
    add = command.add_argument_group(title, about).add_argument
    for option in flags():
        form, how = option.metadata["form"], dict[str, Any](action=BooleanOptionalAction)
        if form is not Form.SWITCH:
            how = {"action": "append", "metavar": "VALUES" if form is Form.VALUES else "PATTERN"}
        add(f"--{option.name.replace('_', '-')}", help=str(option.doc).replace("%", "%%"), **how)
    add(
        "--absent",
        type=_names,
        action="extend",
        default=[],
        metavar="BAND,...",
        help="Bands that a file may lack. They count as unobserved there.",
    )
    add(
        "--column",
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="Another name for an extra or GALEX column.",
    )


def _predict(command: ArgumentParser) -> None:
    _model_and_catalogue(command, "; or one object, as u=19.1 g=17.9 ...")
    _output(command, f"{_TABLE}; with --by-stripe, a folder", required=False)
    _id(command)
    command.add_argument(
        "--keep",
        type=_names,
        action="extend",
        default=[],
        metavar="COL,...",
        help="columns to copy",
    )
    command.add_argument(
        "--p-above",
        type=_redshifts,
        action="extend",
        default=[],
        metavar="Z,...",
        help="add the probability of lying beyond each of these redshifts, as p_above_6",
    )
    command.add_argument(
        "--mixture",
        action="store_true",
        help="add p(z) to the output, as its Gaussians' parameters",
    )
    command.add_argument(
        "--pdf", type=Path, metavar="FILE.hdf5", help="also write p(z), as a qp ensemble"
    )
    command.add_argument("--pdf-zmax", type=float, metavar="Z", help="where its grid ends")
    command.add_argument("--pdf-points", type=int, metavar="N", help="how many points its grid has")
    command.add_argument(
        "--by-stripe", action="store_true", help="write one FITS file for each SDSS stripe"
    )
    command.add_argument(
        "--radec", type=_names, metavar="RA,DEC", help="the position columns, in degrees"
    )
    cluster = command.add_mutually_exclusive_group()
    cluster.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    cluster.add_argument("--workers", type=int, metavar="N", help="run on N local Dask workers")


def _evaluate(command: ArgumentParser) -> None:
    _model_and_catalogue(command)
    _output(command, "a folder for report.html, metrics.json and predictions.parquet")
    _id(command)
    command.add_argument(
        "--redshift", metavar="COL", help="the true redshifts; by default the training set's column"
    )
    command.add_argument(
        "--where", metavar="CONDITION", help="score only such rows, as in 'z_flag >= 3'"
    )
    command.add_argument(
        "--classes", metavar="COL", help="the true classes; by default the training set's column"
    )
    command.add_argument(
        "--bins", type=_bins, metavar="EDGES", help="test photoz nz on these bins, or on so many"
    )


def _nz(command: ArgumentParser) -> None:
    _model_and_catalogue(command)
    _output(command, "a folder for nz.html, nz.json and the qp files")
    add = command.add_argument
    add(
        "--bins",
        type=_bins,
        default=4,
        metavar="EDGES",
        help="edges in z_phot, as 0,0.3,0.6,3; or how many bins of equal numbers (default 4)",
    )
    add("--weight", metavar="COL", help="the objects' weights, such as for lensing")
    add("--where", metavar="CONDITION", help="take only such rows, as in 'snr > 10'")
    add(
        "--spectra",
        action="append",
        default=[],
        metavar="FILE",
        help="spectra that the model has never seen, in place of its run's; written as INPUT is",
    )
    add("--redshift", metavar="COL", help="their redshifts; by default the training set's column")
    add("--realisations", type=int, default=200, metavar="N", help="of each n(z) (default 200)")


def _explain(command: ArgumentParser) -> None:
    _model_and_catalogue(command)
    _output(command, "an .html page; its figures go into a folder beside it")
    _id(command)
    command.add_argument(
        "--ids", type=_names, action="extend", metavar="ID,...", help="by default, all rows"
    )


def _info(command: ArgumentParser) -> None:
    _model(command)
    command.add_argument("--json", action="store_true", help="print it for a program")


def _crossmatch(command: ArgumentParser) -> None:
    command.add_argument("left", metavar="LEFT")
    command.add_argument("right", metavar="RIGHT")
    _output(command, _TABLE)
    command.add_argument("--radius-arcsec", type=float, default=4.0, metavar="R", help="default 4")
    command.add_argument(
        "--several",
        choices=("reject", "nearest"),
        default="reject",
        help="for a left row with several matches",
    )
    command.add_argument(
        "--join", choices=("inner", "left"), default="inner", help="left keeps unmatched left rows"
    )
    for side in ("left", "right"):
        command.add_argument(
            f"--{side}-radec",
            type=_names,
            metavar="RA,DEC",
            help="the position columns, in degrees",
        )
        _text_files(command, f"{side}-")


def _fetch(command: ArgumentParser) -> None:
    command.add_argument("sample", choices=("gg", "lrg", "qso"))
    _output(command, _TABLE, required=False)
    command.add_argument(
        "--no-spectra",
        action="store_true",
        help="objects to predict for, with or without a spectrum",
    )
    command.add_argument("--sql", action="store_true", help="only print the query, for CasJobs")
    command.add_argument(
        "--release", type=int, default=17, metavar="N", help="the SDSS data release (default 17)"
    )
    command.add_argument(
        "--z-max",
        type=float,
        default=0.5,
        metavar="Z",
        help="for galaxies with spectra (default 0.5)",
    )
    command.add_argument("--limit", type=int, metavar="ROWS", help="stop after this many rows")
    command.add_argument(
        "--page-rows", type=int, default=50_000, metavar="ROWS", help="rows in each query"
    )
    command.add_argument("--url", help="another server's SQL search address")


def _filters(command: ArgumentParser) -> None:
    command.add_argument(
        "words", nargs="*", metavar="WORD", help="show the curves whose names hold any of these"
    )


def _compare(command: ArgumentParser) -> None:
    command.add_argument(
        "runs", type=Path, nargs="+", metavar="RUN", help="folders that train or evaluate wrote"
    )
    _output(
        command,
        "a folder for compare.html and compare.json; by default a new one under runs/",
        required=False,
    )


def _contamination(command: ArgumentParser) -> None:
    _output(command, "a folder for contamination.html and contamination.json", required=False)
    command.add_argument("--z-limit", type=float, default=0.5, metavar="Z", help="default 0.5")
    command.add_argument(
        "--area-deg2", type=float, default=8000.0, metavar="AREA", help="default 8000, as DR5"
    )


def parser() -> ArgumentParser:
    top = _Parser(
        prog="photoz",
        description="Photometric redshifts for galaxies and quasars.",
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser(
        "train", help="train a model and report on it, as in: photoz train +experiment=gg_near"
    )
    for add, purpose in (
        (_predict, "give redshifts to catalogues of any size"),
        (_evaluate, "report on a model, using a catalogue with known redshifts"),
        (_nz, "find the redshift distributions of a catalogue's tomographic bins, with errors"),
        (_explain, "show the evidence for some objects' redshifts, on one page"),
        (_info, "say what a model was trained on, what it reads and what it gives"),
        (_filters, "list the filters that data.filters knows by name"),
        (_compare, "set several runs side by side"),
        (_crossmatch, "join two catalogues by position"),
        (_fetch, "download the papers' selections from SDSS SkyServer"),
        (_contamination, "estimate how many galaxies lie beyond a model's range"),
    ):
        add(
            commands.add_parser(
                add.__name__.lstrip("_"), help=purpose, description=purpose, allow_abbrev=False
            )
        )
    return top
