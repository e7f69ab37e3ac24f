"""Rebuild the shipped model `sdss` from the pinned sets' training rows. It takes a few minutes.

The stars are bright, and a classifier would learn that no star is faint. So they get simulated
faint copies.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from photoz_torch import MixtureEnsemble, Photometry, save
from photoz_torch.catalog.columns import numbers
from photoz_torch.datasets import load_dataset
from photoz_torch.modelfile.archive import SHIPPED, save_fingerprints
from photoz_torch.photometry.measurements import flux_per_magnitude, to_flux, to_magnitude
from photoz_torch.photometry.systems import EXTINCTION_COEFFICIENTS

BANDS = "ugriz"
PHOTOMETRY = Photometry(mag_system="sdss")
SOFTENING = np.array([PHOTOMETRY.softening(band) for band in BANDS])
# Colours often cannot tell a galaxy from a point source. With this mix, doubt goes to the galaxy.
MIX = {"galaxy": 0.78, "qso": 0.16, "star": 0.06}
TYPICAL_EBV = 0.03  # the quasar catalogue is not corrected for extinction, and has no positions
NEARBY_QUASARS, FAINT_STARS = 1000, 10_000
FAINT_STARS_R = (17.5, 21.0)
EPOCHS = 50  # more than by default, since this is done once

CARD = [
    "For SDSS ugriz, corrected for extinction: model magnitudes, or PSF ones for point sources.",
    "Galaxies: r < 21, and beyond r = 17.8 mostly red ones. It fails on faint blue galaxies.",
    "Quasars: those of DR5, which were chosen by colour. Few lie at z = 2.5 to 3, or beyond 4.5.",
    "Stars: real ones reach r = 18.5, and fainter ones are simulated. Rare kinds pass for quasars.",
    "Colours alone miss one star in five, and most of those pass for galaxies.",
    "It sees no shapes. If you know that an object is a galaxy, say --priors galaxy=1.",
    "Data: the Sloan Digital Sky Survey; the quasars are from Schneider et al. (2007).",
]


class Objects(NamedTuple):
    mags: np.ndarray
    errors: np.ndarray
    z: np.ndarray

    def take(self, rows):
        return Objects(*(values[rows] for values in self))

    def some(self, count, rng):
        return self.take(rng.permutation(len(self.z))[:count])


def joined(*parts):
    return Objects(*map(np.concatenate, zip(*parts, strict=True)))


def objects(table, mag="dered_%", error="err_%"):
    def matrix(pattern):
        return np.column_stack([numbers(table, pattern.replace("%", band)) for band in BANDS])

    return Objects(matrix(mag), matrix(error), numbers(table, "z"))


def is_sound(rows):
    return ((rows.mags > 10) & (rows.mags < 30) & (rows.errors > 0) & (rows.errors < 9)).all(1)


def typical_errors(stars, mags):
    """Of stars with these magnitudes. A flux's variance has terms of sky, source and a floor."""
    known, flux = (to_flux(each, SOFTENING) for each in (stars.mags, mags))
    variance = (stars.errors * flux_per_magnitude(known, SOFTENING)) ** 2
    errors = np.empty(mags.shape)
    for band in range(len(BANDS)):
        design = known[:, [band]].clip(min=0) ** np.arange(3) / variance[:, [band]]
        terms = nnls(design, np.ones(len(design)))[0]
        errors[:, band] = np.sqrt(flux[:, [band]].clip(min=0) ** np.arange(3) @ terms)
    return errors / flux_per_magnitude(flux, SOFTENING)


def dimmed(stars, rng):
    copies = stars.take(rng.integers(len(stars.z), size=FAINT_STARS))
    dimming = (rng.uniform(*FAINT_STARS_R, FAINT_STARS) - copies.mags[:, 2]).clip(min=0)
    flux = to_flux(copies.mags, SOFTENING) * 10 ** (-0.4 * dimming[:, None])
    added = np.sqrt((typical_errors(stars, magnitudes(flux)) ** 2 - copies.errors**2).clip(min=0))
    flux += added * flux_per_magnitude(flux, SOFTENING) * rng.standard_normal(flux.shape)
    return Objects(magnitudes(flux), typical_errors(stars, magnitudes(flux)), copies.z)


def magnitudes(flux):
    return np.column_stack([to_magnitude(*pair) for pair in zip(flux.T, SOFTENING, strict=True)])


def training_rows(rng):
    """By class. No test row of any set is among them."""
    galaxies, others, quasars = map(load_dataset, ("sdss_galaxies", "sdss_classes", "sdss_quasars"))
    ids = [each.table["objID"].to_numpy() for each in (galaxies, others)]
    tested = np.concatenate([ids[0][galaxies.test], ids[1][others.test]])
    gg = objects(galaxies.table).take(~np.isin(ids[0], tested))
    points, label = objects(others.table), others.table["class"].to_numpy()
    kept = ~np.isin(ids[1], tested) & is_sound(points)
    stars = points.take(kept & (label == "STAR"))
    nearby = points.take(kept & (label == "QSO") & (points.z < 0.5)).some(NEARBY_QUASARS, rng)
    dr5 = objects(quasars.table, "%_mag", "sig_%_mag")
    extinction = [TYPICAL_EBV * EXTINCTION_COEFFICIENTS["sfd98"][band] for band in BANDS]
    dr5 = dr5._replace(mags=dr5.mags - extinction).take(~quasars.test & is_sound(dr5))

    # The real stars come twice, so that the faint copies do not outweigh them.
    stars = joined(stars, stars, dimmed(stars, rng))
    return {"galaxy": gg, "star": stars, "qso": joined(dr5, nearby)}


def build(by_class):
    rows, counts = joined(*by_class.values()), [len(part.z) for part in by_class.values()]
    table = dict(zip(BANDS, rows.mags.T, strict=True))
    table |= {f"err_{band}": errors for band, errors in zip(BANDS, rows.errors.T, strict=True)}
    weight = np.repeat([MIX[label] for label in by_class] / np.array(counts), counts)
    model = MixtureEnsemble(
        photometry=PHOTOMETRY, optional_errors=True, epochs=EPOCHS, tolerance=0.008
    )
    model.fit(table, rows.z, weight, classes=np.repeat(list(by_class), counts))
    weights = [model.classifier_.ensemble.weights]
    for part in model.class_models_.values():
        weights += [each.weights for each in (part.ensemble, part.student) if each]
    for state in (each.state for each in weights):
        # Half precision halves the file, and changes no redshift by a hundredth of its error.
        state |= {name: x.astype(np.float16) for name, x in state.items() if "body" in name}
    model.provenance_ |= {
        "description": "SDSS galaxies, quasars and stars, with simulated faint stars",
        "simulated": False,
        "classes": "class",
        "id": "objID",
        "card": CARD,
    }
    return model


if __name__ == "__main__":
    model = build(training_rows(np.random.default_rng(0)))
    path = Path(sys.argv[1]) if sys.argv[1:] else SHIPPED["sdss"]
    save(model, path)
    save_fingerprints(model.fingerprints_, path)  # its training rows are public
    print(f"{path}: {path.stat().st_size:,} bytes")
