"""The figure of one object: its fluxes with the fitted spectra, and its p(z)."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from scipy.ndimage import gaussian_filter1d

from photoz_torch.catalog.labels import GALAXY, QUASAR, STAR
from photoz_torch.explanation import Explanation
from photoz_torch.explanation.templates import SECOND, TemplateFits
from photoz_torch.photometry.filters import Filter
from photoz_torch.photometry.survey import first_type
from photoz_torch.report.style import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, literal

_STYLES: dict[str, dict[str, Any]] = {
    GALAXY: {"color": BLUE, "marker": "s"},
    SECOND: {"color": ORANGE, "marker": "D"},
    QUASAR: {"color": GREEN, "marker": "^"},
    STAR: {"color": PURPLE, "marker": "*"},
}
_MEASURED: dict[str, Any] = {"color": "black", "zorder": 5, "lw": 1}
_MODEL_FLUX: dict[str, Any] = {"ls": "none", "mfc": "none", "ms": 6.5, "mew": 0.9, "zorder": 4}
_JANSKYS = 3.631e-6  # in a nanomaggy
_UNITS = (("Jy", 1.0), ("mJy", 1e-3), ("µJy", 1e-6), ("nJy", 1e-9))
_SMOOTHING = 4.0  # pixels of a spectrum
_VISIBLE = 0.02  # of a curve's peak


class Fluxes(NamedTuple):
    """An object's bands as they are shown: a non-detection has its limit as its `error`."""

    flux: np.ndarray
    error: np.ndarray
    undetected: np.ndarray
    unit: str
    scale: float  # from nanomaggies

    @classmethod
    def of(cls, found: Explanation) -> Fluxes:
        real, gain = first_type(found.features), found.templates.gain if found.templates else 1
        flux, error = real.flux[0] * gain, real.error[0] * gain
        largest = _JANSKYS * np.nan_to_num(flux).max()
        unit, size = next((each for each in _UNITS if largest >= each[1]), _UNITS[-1])
        scale = _JANSKYS / size
        return cls(scale * flux, scale * error, real.undetected[0], unit, scale)


def in_order(templates: TemplateFits) -> list[str]:
    return [role for role in _STYLES if role in templates.fits]


def _half_widths(filters: list[Filter]) -> np.ndarray:
    """(2, bands), in microns: from each centre to where the response is half its peak."""
    widths = []
    for band in filters:
        ends = band.wavelength[band.response >= band.response.max() / 2][[0, -1]]
        widths.append(np.abs(ends - band.centre) / 1e4)
    return np.transpose(widths)


def _draw_fluxes(ax: Axes, x: np.ndarray, fluxes: Fluxes, widths: np.ndarray | None) -> None:
    flux, error, undetected = fluxes[:3]
    top = float(np.nan_to_num(flux + np.minimum(np.nan_to_num(error), np.abs(flux))).max()) or 1.0
    shown = np.where(undetected, np.nan, flux)
    ax.errorbar(x, shown, np.nan_to_num(error), widths, "o", ms=4, label="measured", **_MEASURED)
    if undetected.any():
        limits = np.nan_to_num(error[undetected])
        ax.plot(x[undetected], limits, "v", mfc="white", ms=7, label="upper limit", **_MEASURED)
    ax.axhline(0, color=GREY, lw=0.5, ls="-")
    bottom = max(min(float(np.nan_to_num(shown - error).min()), 0), -0.5 * top) - 0.06 * top
    ax.set(ylabel=rf"$f_\nu$ ({fluxes.unit})", ylim=(bottom, 1.3 * top))


def _rounded(chi_squared: float) -> str:
    return f"{chi_squared:.1f}" if chi_squared < 100 else f"{chi_squared:.0f}"


def _draw_fits(ax: Axes, below: Axes, templates: TemplateFits, fluxes: Fluxes) -> None:
    x = np.array([band.centre for band in templates.filters]) / 1e4
    widths = _half_widths(templates.filters)
    _draw_fluxes(ax, x, fluxes, widths)
    for role in in_order(templates):
        fit, style = templates.fits[role], _STYLES[role]
        width, alpha = (1.3, 1.0) if role == templates.likeliest else (0.6, 0.6)
        spectrum = fluxes.scale * gaussian_filter1d(fit.spectrum, _SMOOTHING)
        ax.plot(fit.wavelength / 1e4, spectrum, color=style["color"], ls="-", lw=width, alpha=alpha)
        label = rf"{fit.name}: $\chi^2$ = {_rounded(fit.chi_squared)} + {_rounded(fit.distortion)}"
        marks = style | _MODEL_FLUX
        ax.plot(x, fluxes.scale * fit.model_flux, label=label, **marks)
        pull = (templates.flux - fit.model_flux) / templates.error
        below.plot(x, pull.clip(-4.5, 4.5), **marks)
    below.axhspan(-1, 1, color=GREY, alpha=0.15, lw=0)
    below.set(xscale="log", xlim=(0.85 * (x - widths[0]).min(), 1.1 * (x + widths[1]).max()))
    below.set(xlabel="observed wavelength (µm)", ylabel=r"residual / $\sigma$", ylim=(-5.5, 5.5))
    is_wide = x.max() / x.min() > 4
    below.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5) if is_wide else "all"))
    below.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    below.xaxis.set_minor_formatter(NullFormatter())
    below.set_yticks([-3, 0, 3])
    ax.tick_params(which="both", labelbottom=False)


def _draw_pdf(ax: Axes, found: Explanation) -> None:
    z = found.pdf.quantile(np.linspace(0.001, 0.999, 200))[0]  # they catch every narrow peak
    z = np.union1d(z, np.linspace(0, z[-1], 400))
    own = found.pdf.on_grid(z)[0]
    ax.fill_between(z, own / own.max(), color="black", alpha=0.1, lw=0)
    curves, reach = [("the model", z, own, "black", "-")], []
    if fits := found.templates:
        curves.append(("fits, with the prior", fits.z, fits.with_prior, BLUE, "--"))
        curves.append(("fits, without it", fits.z, fits.without_prior, GREY, ":"))
        reach = [fit.z for role, fit in fits.fits.items() if role in (GALAXY, SECOND)]
    for label, grid, density, color, line in curves:
        ax.plot(grid, density / density.max(), lw=1.3, color=color, ls=line, label=label)
        reach.append(grid[density > _VISIBLE * density.max()][-1])
    if found.neighbors and len(near := found.neighbors.z):
        ax.plot(near, 0 * near - 0.04, "|", color=RED, ls="none", ms=9, label="nearest spectra")
        reach.append(near.max())
    ax.set(xlabel="redshift", ylabel="p(z) / its peak", xlim=(0, 1.15 * max(reach)))
    ax.set_ylim(-0.08, 1.05)
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), fontsize=8, borderaxespad=0.2)


def draw(found: Explanation) -> Figure:
    """The figure, to change or to save."""
    figure, fluxes = Figure((9.5, 5.0), dpi=150), Fluxes.of(found)
    figure.subplots_adjust(0.075, 0.11, 0.98, 0.8, wspace=0.2, hspace=0.06)
    grid = figure.add_gridspec(2, 2, width_ratios=(2.2, 1), height_ratios=(4, 1))
    if found.templates:
        ax = figure.add_subplot(grid[0, 0])
        _draw_fits(ax, figure.add_subplot(grid[1, 0], sharex=ax), found.templates, fluxes)
    else:
        ax, bands = figure.add_subplot(grid[:, 0]), found.features.photometry.bands
        _draw_fluxes(ax, np.arange(len(bands)), fluxes, None)
        ax.set_xticks(range(len(bands)), map(literal, bands), rotation=45 * (len(bands) > 8))
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2,
        fontsize=8,
        borderaxespad=0.2,
        columnspacing=1,
    )
    if np.isfinite(found.columns["z_phot"]):
        _draw_pdf(figure.add_subplot(grid[:, 1]), found)
    figure.suptitle(literal(found.name), x=0.01, ha="left", fontweight="bold")
    return figure
