"""The expected contamination by distant galaxies, as a table and a page."""

from pathlib import Path

import numpy as np

from photoz_torch.description import Table
from photoz_torch.papers.contamination import SPECTRA, Z_MAX, Case, Contamination, P, Q
from photoz_torch.report.page import Plot, Section, write_page
from photoz_torch.report.style import BLUE, GREEN, RED, finish, panels, styled

# D'Abrusco et al. (2007), section 7.1: upper limits on the fraction beyond z = 0.5, and the number
# at r < 21.
PAPER_LIMITS, PAPER_NUMBER = {20.0: 0.01, 20.5: 0.04}, 3.74e6

ASSUMPTIONS = (
    "The luminosity function is that of Blanton et al. (2003) for r shifted to z = 0.1, in a "
    "flat universe with "
    f"Omega_m = 0.3, integrated to z = {Z_MAX}. It was measured below z = 0.22, so this is an "
    "extrapolation.",
    "The K-correction is that of a power law, f_nu ~ nu^slope. A slope of -1.5 is like a "
    "star-forming galaxy around "
    "the 4000 A break, and -3.5 like an elliptical.",
    f"With evolution, M* brightens by {Q} and the density rises by {P} magnitudes for each unit "
    "of redshift, "
    "as Blanton et al. fitted. The paper states neither its K-correction nor its evolution.",
)


def _title(case: Case) -> str:
    return f"{case.spectrum} ({case.slope}), {'evolving' if case.evolution else 'no evolution'}"


def contamination_table(results: Contamination) -> Table:
    rows = [
        [
            _title(case),
            *(f"{np.interp(r, results.r, case.fraction):.2%}" for r in (20, 20.5, 21)),
            f"{np.interp(21, results.r, case.beyond) / 1e6:.2f}",
        ]
        for case in results.cases
    ]
    if results.z_limit == 0.5:
        rows.append(
            [
                "the paper, for DR5",
                *(f"< {limit:.0%}" for limit in PAPER_LIMITS.values()),
                "",
                f"{PAPER_NUMBER / 1e6}",
            ]
        )
    header = ["spectrum (slope), evolution", "r < 20", "r < 20.5", "r < 21", "millions at r < 21"]
    note = (
        "Fractions of all galaxies brighter than each limit; numbers for "
        f"{results.area_deg2:,.0f} square degrees."
    )
    return Table(f"Galaxies beyond z = {results.z_limit}", header, rows, note)


def contamination_plot(results: Contamination) -> Plot:
    with styled():
        figure, (left, right) = panels(2, height=3.8)
        colors = dict(zip(SPECTRA, (BLUE, GREEN, RED), strict=True))
        for case in results.cases:
            style = {"color": colors[case.spectrum], "ls": "--" if case.evolution else "-"}
            left.semilogy(results.r, np.maximum(case.beyond, 1e-3), **style, label=_title(case))
            right.semilogy(results.r, np.maximum(case.fraction, 1e-9), **style)
        if results.z_limit == 0.5:
            right.plot(
                list(PAPER_LIMITS),
                list(PAPER_LIMITS.values()),
                "kv",
                label="the paper's upper limits",
            )
            right.legend(loc="lower right")
        beyond = f"beyond z = {results.z_limit}"
        left.set(
            xlim=(18.5, 22), ylim=(1, 1e8), xlabel="limit in r (mag)", ylabel=f"galaxies {beyond}"
        )
        right.set(
            xlim=(18.5, 22), ylim=(1e-4, 1), xlabel="limit in r (mag)", ylabel=f"fraction {beyond}"
        )
        left.legend(loc="lower right", fontsize=8)
        return finish(
            figure,
            "contamination",
            "Contamination against the magnitude limit",
            "The spread is the uncertainty.",
        )


def write_contamination(folder: Path, results: Contamination) -> None:
    found = Section(
        "Result", tables=[contamination_table(results)], plots=[contamination_plot(results)]
    )
    write_page(
        folder / "contamination.html",
        "Contamination by distant galaxies",
        [found, Section("Assumptions", ASSUMPTIONS)],
    )
