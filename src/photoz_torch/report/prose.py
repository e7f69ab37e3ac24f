"""A run in plain words: what the data was, what was chosen, and what to worry about."""

from photoz_torch.flags import MEANINGS, Flag
from photoz_torch.report.tables import Results


def about_data(data: Results) -> list[str]:
    cuts = "; ".join(f"{reason}: {count:,}" for reason, count in data["cuts"].items())
    return [
        f"Data: {data['description']}, {data['rows_read']:,} rows.",
        f"Rows removed: {cuts}. That leaves {data['rows_selected']:,}.",
        f"Reading {data['columns']}.",
        "Redshifts from {column}: {range[0]:.4g} to {range[1]:.4g}.".format(**data["redshifts"]),
        f"Features: {', '.join(data['features'])}.",
        *data["notes"],
    ]


def about_choices(results: Results) -> list[str]:
    search = results.get("search")
    if not search:
        return []
    if search["kind"] == "grid":
        return ["The grid chose k = {k} and p = {p} on validation rows.".format(**search["chosen"])]
    verdict = "beats all features by more than" if search["significant"] else "does not beat all features by more than"
    return [
        f"The genetic search tried {search['evaluated']} subsets, and kept {len(search['kept'])} of "
        f"{len(search['all'])} features: {', '.join(search['kept'])}.",
        f"On the test rows var(dz) is {results['test']['all']['var_dz']:.4g}, against {search['var_dz_all']:.4g} with "
        f"all of them (a gain of {search['gain']:.2g} ± {search['gain_error']:.2g}): the winner {verdict} the noise.",
    ]


def about_flags(counts: dict[str, int], rows: int) -> list[str]:
    """What it means when a flag is common."""
    share = {flag: counts.get(str(flag.name).lower(), 0) / max(rows, 1) for flag in Flag}
    if share[Flag.NOT_MAGNITUDES] > 0.1:
        return [
            f"In {share[Flag.NOT_MAGNITUDES]:.0%} of rows {MEANINGS[Flag.NOT_MAGNITUDES]}, so they get no redshift and "
            "the others are suspect. Are the columns fluxes (give their zero point), or in another order?"
        ]
    advice = {
        Flag.OUTSIDE_COVERAGE: (
            0.1,
            "lie outside the training set's colours and magnitudes: do not trust their redshifts",
        ),
        Flag.UNUSABLE: (0.05, "have no redshift, for want of photometry"),
        Flag.BEYOND_RANGE: (0.1, "are probably more distant than the model reaches"),
        Flag.SEVERAL_PEAKS: (0.15, "have a p(z) with several peaks, which z_phot and z_err alone describe poorly"),
    }
    return [
        f"{share[flag]:.0%} of the objects {text}." for flag, (limit, text) in advice.items() if share[flag] > limit
    ]


def _calibration(test: Results) -> list[str]:
    overall, found = test["all"], []
    if abs(overall["coverage_68"] - 0.683) > max(0.03, 3 * test["errors"].get("coverage_68", 0)):
        verdict = "too narrow" if overall["coverage_68"] < 0.683 else "too wide"
        found.append(f"The 68% intervals hold the truth {overall['coverage_68']:.0%} of the time: p(z) is {verdict}.")
    if bins := sorted(test.get("by_magnitude", []), key=lambda row: row["coverage_68"]):
        low, high = bins[0], bins[-1]
        if high["coverage_68"] - low["coverage_68"] > 0.05 + 2 / low["rows"] ** 0.5:
            found.append(
                f"The errors do not follow brightness: the 68% intervals hold the truth {low['coverage_68']:.0%} of "
                f"the time at magnitude {low['mag']:.1f}, and {high['coverage_68']:.0%} at {high['mag']:.1f}."
            )
    if overall["pit_outliers"] > max(0.003, 3 / overall["rows"]):
        found.append(f"For {overall['pit_outliers']:.1%} of objects p(z) all but excludes the truth (0.02% is ideal).")
    return found


def concerns(results: Results) -> list[str]:
    data, test = results["data"], results["test"]
    overall, found = test["all"], []
    if data["simulated"]:
        found.append("The data is simulated. For real quasars add data=sdss_quasars, data=galex_quasars or data=file.")
    if results.get("trained_on_simulation"):
        found.append("The model was trained on simulated data.")
    if results.get("seen_in_training", 0) > 0.01:
        found.append(
            f"About {results['seen_in_training']:.0%} of these rows trained the model, so the scores flatter it."
        )
    if overall["rms"] > 0.9 * test["control"]["rms"]:
        found.append("By RMS the model is little better than ignoring the photometry.")
    if overall["rows"] < 500:
        found.append(f"There are only {overall['rows']} test objects, so every figure is rough.")
    if overall["outliers"] > 0.03:
        found.append(f"{overall['outliers']:.0%} of the redshifts are badly wrong, by more than 0.15 (1 + z).")
    if abs(overall["bias"]) > max(0.15 * overall["rms"], 3 * test["errors"].get("bias", 0)):
        found.append(f"The redshifts are biased, by {overall['bias']:+.4f} on average.")
    found += _calibration(test) + about_flags(test["flags"], results["split"]["test"])
    if (outside := test.get("target", {}).get("outside_coverage", 0)) > 0.05:
        found.append(
            f"{outside:.0%} of the target catalogue lies outside the training set; no weights can make up for that."
        )
    if limits := [cut for cut, count in data["cuts"].items() if cut.startswith(("z >= ", "z < ")) and count]:
        found.append(
            f"The test rows were cut by true redshift (removed: {', '.join(limits)}). A new catalogue cannot be, "
            "and its objects outside that range will get wrong redshifts."
        )
    found.append(
        "The figures hold for objects like the test rows. Those without spectra are often fainter, and fare worse."
    )
    return found
