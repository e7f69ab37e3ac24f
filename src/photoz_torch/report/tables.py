"""A run's results as tables, for the terminal and the page alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from photoz_torch.flags import MEANINGS
from photoz_torch.report.page import Table

Results = dict[str, Any]

# Each figure's label and format.
FIGURES = {
    "rows": ("objects", ",.0f"),
    "sigma_3": ("sigma_3", ".4f"),
    "rejected": ("rejected by clipping", ".1%"),
    "sigma_3_one_pass": ("sigma_3, one pass", ".4f"),
    "bias": ("bias", ".4f"),
    "rms": ("RMS", ".4f"),
    "interquartile": ("interquartile error", ".4f"),
    "nmad": ("NMAD", ".4f"),
    "outliers": ("outliers", ".2%"),
    "var_dz": ("var(dz)", "#.4g"),
    "var_abs_dz": ("var(|dz|)", "#.4g"),
    "var_e": ("var(dz/(1+z))", "#.3g"),
    "var_abs_e": ("var(|dz|/(1+z))", "#.3g"),
    "mean_abs_e": ("mean |dz|/(1+z)", ".4f"),
    "within_0.1": ("|dz| < 0.1", ".1%"),
    "within_0.2": ("|dz| < 0.2", ".1%"),
    "within_0.3": ("|dz| < 0.3", ".1%"),
    "cde_loss": ("CDE loss", ".2f"),
    "log_likelihood": ("log-likelihood", ".3f"),
    "crps": ("CRPS", ".4f"),
    "ks": ("PIT: KS", ".3f"),
    "pit_outliers": ("PIT outliers", ".2%"),
    "coverage_68": ("68% coverage", ".1%"),
    "coverage_95": ("95% coverage", ".1%"),
    "accuracy": ("near/far accuracy", ".2%"),
    "log_evidence": ("log evidence", ",.1f"),
    "k": ("best k", ".1f"),
    "p": ("best p", ".1f"),
    "features": ("features kept", ".1f"),
}
GALAXY = ("sigma_3", "rejected", "sigma_3_one_pass", "bias", "rms", "interquartile", "nmad", "outliers")
QUASAR = ("var_dz", "var_abs_dz", "var_e", "var_abs_e", "mean_abs_e", "within_0.1", "within_0.2", "within_0.3")
DENSITY = ("cde_loss", "log_likelihood", "crps", "ks", "pit_outliers", "coverage_68", "coverage_95")


def label(name: str) -> str:
    return FIGURES.get(name, (name,))[0]


def cell(values: Mapping[str, float], name: str, errors: Mapping[str, float] | None = None) -> str:
    """
    >>> cell({"nmad": 0.01512}, "nmad", {"nmad": 0.00021})
    '0.0151 ± 0.0002'
    """
    if values.get(name) is None:
        return ""
    form = FIGURES.get(name, ("", ".4g"))[1]
    text = format(values[name], form)
    if not errors or errors.get(name) is None or name == "rows":
        return text
    if form.endswith("g") and "e" not in text:
        form = f".{len(text.partition('.')[2])}f"
    return f"{text} ± {errors[name]:{form}}"


def point_names(test: Results) -> Sequence[str]:
    return GALAXY if "near_far_limits" in test else (*QUASAR, "bias", "sigma_3", "nmad", "outliers")


def headline(results: Results) -> Table:
    test = results["test"]
    both = all(test.get(name, {}).get("rows", 0) > 0.02 * test["all"]["rows"] for name in ("near", "far"))
    sides = ["near", "far"] if both else []
    columns = {name: test[name] for name in [*sides, "target", "control"] if name in test}
    names = ["rows", *point_names(test), *DENSITY]
    rows = [[label(n), cell(test["all"], n, test["errors"]), *(cell(c, n) for c in columns.values())] for n in names]
    note = "dz = z_phot - z_spec; outliers have |dz| > 0.15 (1 + z); errors are from the bootstrap. "
    if sides:
        note += "Near is {0} < z_spec < {1}, far {1} < z_spec < {2}. ".format(*test["near_far_limits"])
    if "target" in test:
        note += "Target reweights these rows to resemble the target catalogue, and counts the effective objects. "
    note += "The control ignores the photometry: it is calibrated and useless, so judge calibration beside accuracy."
    title = f"Test results{' on simulated data' if results['data']['simulated'] else ''}"
    return Table(title, ["", "all", *columns], rows, note)


def other_estimates(test: Results) -> Table:
    titles = {
        "all": "z_phot",
        "clean": "z_phot where flags = 0",
        "z_mean": "z_mean",
        "z_mode": "z_mode",
        "z_phot_corr": "z_phot_corr (Equation 9)",
        "equation_8_uses_true_redshift": "Equation 8: uses true redshifts",
    }
    names = ["rows", "sigma_3", "nmad", "bias", "var_dz"]
    rows = [[title, *(cell(test[key], name) for name in names)] for key, title in titles.items() if key in test]
    note = "Equation 8 is a diagnostic only: no new object can be corrected with its true redshift."
    return Table("Other estimates", ["", *map(label, names)], rows, note if "z_phot_corr" in test else "")


def confusion(title: str, found: Results, sides: Sequence[str]) -> Table:
    rows = [
        [f"called {side}", *(f"{count:,}" for count in row)]
        for side, row in zip(sides, found["confusion"], strict=True)
    ]
    rows.append(["found", *(f"{value:.1%}" for value in found["recall"])])
    totals = [sum(column) for column in zip(*found["confusion"], strict=True)]
    return Table(
        f"{title} at z = {found['boundary']}: accuracy {found['accuracy']:.2%}",
        ["", *(f"truly {s}" for s in sides)],
        rows,
        f"Always naming the commoner class would score {max(totals) / max(sum(totals), 1):.2%}.",
    )


def flags(counts: Mapping[str, int], rows: int) -> Table:
    named = [(flag, str(flag.name).lower(), meaning) for flag, meaning in MEANINGS.items()]
    lines = [
        [f"{flag.value} {name}: {meaning}", f"{counts.get(name, 0):,}", f"{counts.get(name, 0) / max(rows, 1):.1%}"]
        for flag, name, meaning in named
    ]
    return Table("Flags", ["", "rows", "share"], lines)


def _repeats(results: Results) -> Table:
    found = results["repeats"]
    names = [
        n for n in ("k", "p", "features", "accuracy", *point_names(results["test"]), *DENSITY) if n in found["mean"]
    ]
    rows = [
        [label(name), cell(found["mean"], name, found["std"]), cell(results["test"]["control"], name)] for name in names
    ]
    note = "The test file is the same in each; only the validation rows change." if found["same_test_rows"] else ""
    return Table(f"Over {found['splits']} random splits", ["", "mean ± standard deviation", "control"], rows, note)


def _ablation(found: Results) -> Table:
    rows = []
    for title, subset in found["subsets"].items():
        mean, std = subset["mean"], subset["std"]
        change = f"{mean['sigma_3_change']:+.4f} ± {std['sigma_3_change'] / found['splits'] ** 0.5:.4f}"
        group = title.removeprefix("all but ")
        share = found["relevance"]["mean"].get(group) if found["relevance"] and group != title else None
        rows.append(
            [
                title,
                cell(mean, "sigma_3", std),
                change if title != "all" else "",
                "" if share is None else f"{share:.1%}",
            ]
        )
    note = (
        f"Mean and standard deviation over {found['splits']} random splits. The change is paired by split, with its "
        "standard error. Relevance is the removed group's share of 1 / alpha in the network that has all features."
    )
    return Table("Feature ablation", ["features", "sigma_3", "change from all", "relevance"], rows, note)


def main_tables(results: Results) -> list[Table]:
    """What a run prints."""
    test = results["test"]
    tables = [headline(results)]
    if "classifier" in test:
        tables.append(confusion("Near/far classifier", test["classifier"], ("near", "far")))
    if "beyond" in test:
        tables.append(confusion("Recognising more distant galaxies", test["beyond"], ("within", "beyond")))
    if "repeats" in results:
        tables.append(_repeats(results))
    if "ablation" in results:
        tables.append(_ablation(results["ablation"]))
    return tables
