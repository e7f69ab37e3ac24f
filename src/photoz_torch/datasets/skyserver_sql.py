"""The two papers' selections, in SkyServer's SQL.

The service wants text that begins with SELECT, a TOP with bare digits, and no semicolon or comment.
"""

from dataclasses import dataclass

from photoz_torch.datasets.selections import GALAXY_RED
from photoz_torch.errors import check_choice, check_number

RELEASES = (7, 8, 9, 10, *range(12, 20))
_FIRST_BOSS_RELEASE = 9
_BOSS_GALAXIES = 0b1111  # LOWZ, and CMASS with its commissioning and sparse samples
_QUASAR_TYPES = ("psfMag", "fiberMag", "petroMag", "modelMag")

# Cut I and Cut II, as in `selections.lrg_by_colors`.
_PETRO, _GR, _RI = (
    "(p.petroMag_r - p.extinction_r)",
    "(p.dered_g - p.dered_r)",
    "(p.dered_r - p.dered_i)",
)
_PERP, _EXTENDED = f"({_RI} - {_GR} / 4 - 0.177)", "p.psfMag_r - p.modelMag_r"
_LRG_CUTS = (
    f"(({_PETRO} < 13.116 + (0.7 * {_GR} + 1.2 * ({_RI} - 0.177)) / 0.3 AND {_PETRO} < 19.2 AND "
    f"ABS({_PERP}) < 0.2"
    f" AND {_EXTENDED} >= 0.24) OR ({_PERP} > 0.449 - {_GR} / 6 AND {_PETRO} < 19.5 AND {_GR} > "
    f"1.296 + 0.25 * {_RI}"
    f" AND {_EXTENDED} >= 0.4))",
    "p.petroR50_r > 0",
    # The tiny term keeps the logarithm defined, since the server may test conditions in any order.
    f"{_PETRO} + 2.5 * LOG10(6.2831853 * p.petroR50_r * p.petroR50_r + 1e-9) < 24.2",
)


def _per_band(*prefixes: str) -> list[str]:
    return [f"{prefix}_{band}" for prefix in prefixes for band in "ugriz"]


@dataclass(frozen=True)
class Query:
    sample: str
    spectra: bool = True
    release: int = 17
    z_max: float = 0.5  # for galaxies with spectra

    def __post_init__(self) -> None:
        check_choice("the sample", self.sample, ("gg", "lrg", "qso"))
        check_choice("the release", self.release, RELEASES)
        check_number("z_max", self.z_max, 0.001, 20)

    @property
    def key(self) -> str:
        return "s.specObjID" if self.spectra else "p.objID"

    def _spectral(self, name: str) -> str:
        """For BOSS's galaxy targets, SDSS says to use the fit that left out quasar templates."""
        if self.sample == "qso" or self.release < _FIRST_BOSS_RELEASE:
            return f"s.{name}"
        is_valid_y = f"(s.boss_target1 & {_BOSS_GALAXIES}) > 0"
        return f"(CASE WHEN {is_valid_y} THEN s.{name}_noqso ELSE s.{name} END)"

    @property
    def columns(self) -> dict[str, str]:
        """Expressions by name. The key is last, so that a cut-off reply shows as out of order."""
        if self.sample == "qso":
            names = _per_band(
                *_QUASAR_TYPES, *(f"{kind}Err" for kind in _QUASAR_TYPES), "extinction"
            )
        else:
            profiles = ["lnLDeV_u", "lnLDeV_r", "lnLExp_u", "lnLExp_r", "lnLStar_r"]
            names = [*_per_band("dered", "err", "petroR50", "petroR90"), *profiles, "extinction_r"]
        columns = {name: f"p.{name}" for name in ("ra", "dec", *names)}
        if self.sample != "qso":
            columns |= {"dered_petro_r": _PETRO, "dered_psf_r": "(p.psfMag_r - p.extinction_r)"}
        if not self.spectra:
            return columns | {"objID": self.key}
        flags = "s.primTarget" if self.release <= 7 else "s.legacy_target1"
        return {
            "objID": "p.objID",
            **columns,
            "redshift": self._spectral("z"),
            "redshift_err": self._spectral("zErr"),
            "primTarget": flags,
            "specObjID": self.key,
        }

    def _rows(self) -> str:
        old, quasars = self.release <= 7, self.sample == "qso"
        tables = f"{'Galaxy' if not quasars else 'PhotoPrimary' if self.spectra else 'Star'} AS p"
        measured = _per_band(*_QUASAR_TYPES) if quasars else _per_band("dered")
        cuts = [
            "p.mode = 1",
            *(f"p.{name} BETWEEN 0 AND 40" for name in measured),
            *([] if quasars else ["p.dered_r < 21"]),
        ]
        if self.spectra:
            tables += " JOIN SpecObj AS s ON s.bestObjID = p.objID"
            if quasars:
                cuts += [
                    "s.zWarning = 0",
                    *(["s.specClass IN (3, 4)", "s.zStatus > 2"] if old else ["s.class = 'QSO'"]),
                ]
            else:
                cuts += (
                    ["s.specClass = 2", "s.zStatus > 2"]
                    if old
                    else [
                        f"{self._spectral('class')} = 'GALAXY'",
                        f"{self._spectral('zWarning')} = 0",
                    ]
                )
                cuts += [f"{self._spectral('z')} < {self.z_max}"]
        if self.sample == "lrg":
            cuts += (
                [f"({self.columns['primTarget']} & {GALAXY_RED}) > 0"]
                if self.spectra
                else _LRG_CUTS
            )
        return f"FROM {tables} WHERE {' AND '.join(cuts)}"

    def _select(self) -> str:
        return ", ".join(
            value if value[2:] == name else f"{value} AS {name}"
            for name, value in self.columns.items()
        )

    def count(self) -> str:
        return f"SELECT COUNT(*) AS total {self._rows()}"

    def page(self, after: int, rows: int) -> str:
        return (
            f"SELECT TOP {rows} {self._select()} {self._rows()} AND {self.key} > {after} ORDER BY "
            f"{self.key}"
        )

    def for_casjobs(self) -> str:
        return f"SELECT {self._select()}\nINTO mydb.photoz_{self.sample}\n{self._rows()}"
