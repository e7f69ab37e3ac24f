"""The n(z) of each tomographic bin of a catalogue."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.read import Paths
from photoz_torch.catalog.source import Source, row_ranges, total_rows
from photoz_torch.errors import PhotozError, check_count
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.arguments import per_row
from photoz_torch.evaluation.condition import Condition
from photoz_torch.evaluation.nz import Bins, checked_bins, summed_pdf
from photoz_torch.pdf import Mixture
from photoz_torch.photometry import Photometry
from photoz_torch.photometry.inspection import Findings, Inspector
from photoz_torch.photometry.stream import Chunk, Stream, find_photometry
from photoz_torch.placeholders import MAX_REDSHIFT
from photoz_torch.predict import default_grid
from photoz_torch.threads import chunk_threads, map_in_order
from photoz_torch.tomography import concerns
from photoz_torch.tomography.correction import Corrector
from photoz_torch.tomography.held_out import Estimates, HeldOut
from photoz_torch.tomography.results import Bin, Distribution, Grid, Tomography
from photoz_torch.tomography.tally import Binned, Tally, cell_numbers, in_bins, tally

MOST_REALISATIONS = 10_000
_LEAST_VARIANCE = 0.1  # of the stack's, however noisy the correction is

type Progress = Callable[[int, int | None], None]


def tomography(
    model: Estimator,
    X: Any,
    bins: Bins = 4,
    spectra: HeldOut | None = None,
    *,
    weight: Any = None,
    where: str | None = None,
    photometry: Photometry | None = None,
    realisations: int = 200,
    progress: Progress = lambda rows, total: None,
) -> Tomography:
    """Put a catalogue in bins of `z_phot`, and find the distribution of true redshifts in each.

    The errors allow for the finite spectra, for where they are scarce, for the model's own variance
    and for the finite bin. They cannot allow for spectra that were selected by redshift at fixed
    colour and magnitude, or that come from too small a field.

    Args:
        model: A fitted model. Rows that it flags as stars are left out.
        X: A table; or files, globs or folders, which are streamed.
        bins: Their edges; or their number, for equally many rows in each.
        spectra: They correct n(z) and give its errors. Without any, it is the stacked p(z).
        weight: The name of a column. For a table, also an array.
        where: For files, a condition on their columns, as in `"snr > 10"`.
        photometry: How `X` is written, if not as the training set was.
        realisations: How many to draw of each n(z).
        progress: Gets the rows of each step, and their total if that is known.
    """
    edges = checked_bins(bins)
    check_count("realisations", realisations, 2, MOST_REALISATIONS)
    if model.lower_ < 0:
        raise PhotozError("this model's target is signed, so it is no redshift and has no n(z)")
    if _names_files(X):
        binned, findings = _bin_files(model, X, edges, weight, where, photometry, progress)
    elif where is None:
        binned, findings = _bin_table(model, X, edges, weight, photometry, progress)
    else:
        raise PhotozError("where is for files; cut a table before you give it")

    columns, pdf = model.predict_all(binned.features)
    own = Estimates(columns["z_phot"], *pdf.moments())
    grid = _grid(model, own, spectra)
    found = [_stacked(binned, own, pdf, grid, n) for n in range(len(binned.edges) - 1)]
    covariance = None
    if spectra:
        corrector = Corrector.of(model, binned, own, spectra)
        found, covariance = _all_corrected(found, corrector, pdf, grid, realisations)
    return Tomography(
        bins=found,
        z=grid.z,
        covariance=covariance,
        spectra=len(spectra.z) if spectra else 0,
        folds=len(spectra.models) if spectra else 0,
        left_out={reason: count for reason, count in binned.left_out.items() if count},
        concerns=[
            *concerns.about_catalogue(model, findings, binned.flags),
            *concerns.about_bins(model, found, spectra),
        ],
    )


def _names_files(X: Any) -> bool:
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, str | PathLike | Source)


def _bin_files(
    model: Estimator,
    paths: Paths,
    bins: int | np.ndarray,
    weight: str | None,
    where: str | None,
    photometry: Photometry | None,
    progress: Progress,
) -> tuple[Binned, Findings]:
    if not isinstance(weight, str | None):
        raise PhotozError("for files, weight must be the name of a column")
    condition = None if where is None else Condition(where)
    others = [*filter(None, [weight]), *(condition.columns if condition else ())]
    sources = find_photometry(paths, photometry or model.photometry_)
    stream = Stream(model.reader(photometry), sources, others)

    def count(chunk: Chunk) -> Tally:
        weights = numbers(chunk.table, weight) if weight else np.ones(len(chunk.table))
        cuts = {condition.failure: condition.holds(chunk.table)} if condition else {}
        return tally(model, bins, chunk.features, weights, cuts)

    with chunk_threads() as threads:
        tallies = stream.map(count, threads, model.chunk_rows)
        binned = in_bins(tallies, bins, lambda rows: progress(rows, total_rows(sources)))
    return binned, stream.findings


def _bin_table(
    model: Estimator,
    X: Any,
    bins: int | np.ndarray,
    weight: Any,
    photometry: Photometry | None,
    progress: Progress,
) -> tuple[Binned, Findings]:
    features = model.features(X, photometry)
    findings = Inspector(model.reader(photometry)).judge_features(features)
    weight = numbers(X, weight) if isinstance(weight, str) else weight
    weight = np.ones(len(features)) if weight is None else per_row("weight", weight, len(features))

    def count(rows: tuple[int, int]) -> Tally:
        return tally(model, bins, features[slice(*rows)], weight[slice(*rows)], {})

    with chunk_threads() as threads:
        tallies = map_in_order(count, row_ranges(0, len(features), model.chunk_rows), threads)
        return in_bins(tallies, bins, lambda rows: progress(rows, None)), findings


def _grid(model: Estimator, own: Estimates, spectra: HeldOut | None) -> Grid:
    """That of `photoz predict`, or longer if many p(z), or any spectra, reach beyond it."""
    reach = max(np.quantile(own.mean + 3 * own.std, 0.99), 1.1 * spectra.z.max() if spectra else 0)
    reach = min(np.ceil(10 * reach) / 10, MAX_REDSHIFT)
    return Grid(np.linspace(0, *default_grid(model, max(default_grid(model)[0], reach))))


def _stacked(binned: Binned, own: Estimates, pdf: Mixture, grid: Grid, number: int) -> Bin:
    """The moments are of all its rows, and the shape is of the sample."""
    low, high = binned.edges[number : number + 2].tolist()
    count, weight, z, z_squared, stars = (float(values[number]) for values in binned.sums)
    rows = cell_numbers(binned.edges, own.z_phot) == number + 1
    if not rows.any():
        return Bin(low=low, high=high)
    mean = z / weight
    width = np.sqrt(max(z_squared / weight - mean**2, 1e-12))
    density = grid.density(summed_pdf(pdf[rows], binned.weight[rows], grid.edges))
    return Bin(
        low=low,
        high=high,
        rows=round(count),
        weight=weight + stars,
        stars=stars / (weight + stars) if stars else None,
        mean=mean,
        width=width,
        nz=density,
        stack=Distribution(mean, width, density),
    )


def _all_corrected(
    bins: list[Bin], corrector: Corrector, pdf: Mixture, grid: Grid, realisations: int
) -> tuple[list[Bin], np.ndarray]:
    """The corrected bins, and the covariance of their means and widths."""
    corrected, places, responses = list(bins), [], []
    for number, part in enumerate(bins):
        if not part.rows:
            continue
        corrected[number] = part = _with_spectra(part, number, corrector, grid)
        if corrector.supports(number):
            corrected[number], errors = _corrected(part, number, corrector, pdf, grid, realisations)
            places += [number, len(bins) + number]
            responses += list(errors)
    covariance = np.full((2 * len(bins), 2 * len(bins)), np.nan)
    if places:
        covariance[np.ix_(places, places)] = np.inner(responses, responses)
    return corrected, covariance


def _with_spectra(part: Bin, number: int, corrector: Corrector, grid: Grid) -> Bin:
    weight = corrector.spectra_shares(number)
    return replace(
        part,
        weighted_spectra=grid.of_points(corrector.spectra.z, weight) if weight.any() else None,
        effective_spectra=corrector.effective_spectra(number),
        unlike_spectra=corrector.unlike_share(number),
    )


def _corrected(
    part: Bin, number: int, corrector: Corrector, pdf: Mixture, grid: Grid, realisations: int
) -> tuple[Bin, np.ndarray]:
    """The bin, and the responses of its mean and its width to each source of error."""
    stack, bias = part.stack, corrector.of_mean
    assert stack is not None
    (shift, widening), errors = corrector.change(number, stack.mean, stack.width**2)
    least = _LEAST_VARIANCE * stack.width**2
    mean, variance = stack.mean + shift, max(stack.width**2 + widening - shift**2, least)
    errors[1] -= 2 * shift * errors[0]  # they were about the stack's mean

    # Each cell moves by the mean bias of the rows that contribute to it.
    rows = corrector.rows(number)
    shares = corrector.shares(rows)[:, None]
    sums = summed_pdf(pdf[rows], np.hstack([shares, shares * corrector.shifts(rows)]), grid.edges)
    moves, z = sums[1:] / (sums[0] + 1e-9), corrector.spectra.z
    mass = grid.with_points(sums[0], z, corrector.outlier_shares(number))

    def density(draw: np.ndarray) -> np.ndarray:
        """For these values of the sources of error."""
        moved = grid.moved(mass, (bias.coefficients + bias.errors @ draw[: bias.sources]) @ moves)
        width = np.sqrt(max(variance + errors[1] @ draw, least))
        return grid.density(grid.with_moments(moved, mean + errors[0] @ draw, width))

    draws = np.random.default_rng(0).standard_normal((realisations, errors.shape[1]))  # all bins'
    densities, width = np.array([density(draw) for draw in draws]), float(np.sqrt(variance))
    responses = errors / [[1], [2 * width]]
    result = replace(
        part,
        mean=float(mean),
        mean_error=float(np.linalg.norm(responses[0])),
        width=width,
        width_error=float(np.linalg.norm(responses[1])),
        nz=density(np.zeros(errors.shape[1])),
        nz_error=densities.std(0, ddof=1),
        realisations=densities,
    )
    return result, responses
