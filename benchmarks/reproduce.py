"""Rewrite docs/papers.md and its figures: the tables of both papers, beside our results on the
public sets.
"""

import shutil
from pathlib import Path

from common import RESULTS, train

from photoz_torch.papers.contamination import contamination
from photoz_torch.report.contamination import ASSUMPTIONS, contamination_plot, contamination_table
from photoz_torch.report.tables import cell, label

DOCS = Path(__file__).parents[1] / "docs"

# D'Abrusco et al. (2007): sigma_3 over the whole range, near and far, and the bias.
PAPER_GALAXIES = {
    "gg": (("0.0208", "0.0197", "0.0245", "-0.0036"), "0.0197"),
    "lrg": (("0.0163", "0.0154", "0.0189", "-0.0029"), "0.0164"),
}
# Ball et al. (2007), Table 1, whose dz is an absolute value. var(dz) is ours alone.
BALL = ("var_dz", "var_abs_dz", "var_abs_e", "mean_abs_e", "within_0.1", "within_0.2", "within_0.3")
PAPER_QUASARS = {
    ("SDSS", "kNN"): "0.123 ± 0.002, 0.034, 0.095, 54.9%, 73.3%, 80.7%",
    ("SDSS+GALEX", "kNN"): "0.054 ± 0.005, 0.014, 0.060, 70.8%, 85.8%, 90.8%",
    ("GALEX-SDSS-only", "kNN"): "0.090 ± 0.007, 0.022, 0.081, 62.0%, 78.9%, 85.2%",
    ("SDSS", "CZR"): "0.265 ± 0.006, 0.079, 0.115, 63.9%, 80.2%, 85.7%",
    ("SDSS+GALEX", "CZR"): "0.136 ± 0.015, 0.031, 0.071, 74.9%, 86.9%, 91.0%",
    ("GALEX-SDSS-only", "CZR"): "0.158 ± 0.013, 0.041, 0.081, 74.1%, 86.2%, 89.7%",
}


def run(name, options):
    print(f"{name}: {options}", flush=True)
    return train(RESULTS / "papers" / name, *options.split())


def table(header, rows):
    lines = [
        "| " + " | ".join(text.replace("|", "\\|") for text in row) + " |"
        for row in (header, *rows)
    ]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def ablation():
    subsets = run("ablation", "+experiment=gg_ablation data=red_galaxies")["ablation"]["subsets"]
    ours = {
        name: cell(subset["mean"], "sigma_3", subset["std"]) for name, subset in subsets.items()
    }
    paper = {
        "all": "0.0202",
        "all but petroR50": "0.0209",
        "all but petroR90": "0.0213",
        "all but the two profile likelihoods": "0.214 (sic)",
        "all but the PSF likelihood": "0.215 (sic)",
        "magnitudes only": "0.0199",
    }
    return table(
        ["sigma_3", "Paper", "Ours"],
        [[name, value, ours.get(name, "no such columns")] for name, value in paper.items()],
    )


def confusion(found):
    (near, missed), (mistaken, far) = found["confusion"]
    ours = [f"{count:,}" for count in (near, missed, mistaken, far)] + [f"{found['accuracy']:.2%}"]
    header = [
        "",
        "near, called near",
        "far, called near",
        "near, called far",
        "far, called far",
        "accuracy",
    ]
    return table(
        header, [["Paper", "76,498", "1,096", "1,135", "11,145", "97.52%"], ["Ours", *ours]]
    )


def galaxies(runs):
    def figures(name):
        test = runs[name]["test"]
        return [
            cell(test["all"], "sigma_3", test["errors"]),
            *(cell(test[side], "sigma_3") for side in ("near", "far")),
            cell(test["all"], "bias"),
        ]

    def corrected(name, key):
        return [
            cell(runs[name]["test"][key], "sigma_3"),
            "",
            "",
            cell(runs[name]["test"][key], "bias"),
        ]

    rows = []
    for name, (before, after) in PAPER_GALAXIES.items():
        rows += [
            [f"**{name}**: paper", *before],
            ["two-step", *figures(name)],
            ["two-step on five magnitudes, as the paper", *figures(f"{name}_mags")],
            ["mixture ensemble", *figures(f"{name}_pdf")],
            ["paper, corrected by its Equation 9", after, "", "", ""],
            ["two-step, Equation 9", *corrected(name, "z_phot_corr")],
            [
                "two-step, Equation 8 (uses true redshifts)",
                *corrected(name, "equation_8_uses_true_redshift"),
            ],
        ]
    return table(["", "sigma_3", "near", "far", "bias"], rows)


def quasars():
    data = {
        "SDSS": "data=sdss_quasars",
        "SDSS+GALEX": "data=galex_quasars galex=use",
        "GALEX-SDSS-only": "data=galex_quasars galex=require",
    }
    rows = []
    for (sample, method), paper in PAPER_QUASARS.items():
        experiment = "qso_knn_grid" if method == "kNN" else "qso_czr"
        found = run(
            f"{experiment}_{sample}", f"+experiment={experiment} {data[sample]} split.repeats=10"
        )["repeats"]
        ours = [cell(found["mean"], name, found["std"] if "dz" in name else None) for name in BALL]
        chosen = ", ".join(
            cell(found["mean"], name, found["std"]) for name in "kp" if name in found["mean"]
        )
        best = (
            {"SDSS": "22 ± 5, 3.7 ± 0.5", "SDSS+GALEX": "17 ± 5, 4.4 ± 0.8"}.get(sample, "")
            if method == "kNN"
            else ""
        )
        rows += [
            [f"**{sample}, {method}**: paper", "", *paper.split(", "), best],
            ["ours", *ours, chosen],
        ]
    return table(["", *map(label, BALL), "k, p"], rows)


def genetic():
    found = run("genetic", "+experiment=qso_genetic data=psf_model_quasars")
    search = found["search"]
    return (
        f"It tried {search['evaluated']} subsets, and kept {', '.join(search['kept'])}. On the "
        f"test rows var(dz) is {found['test']['all']['var_dz']:.4g}, against "
        f"{search['var_dz_all']:.4g} with all of them: a gain of {search['gain']:.2g} ± "
        f"{search['gain_error']:.2g}."
    )


if __name__ == "__main__":
    variants = {"": "", "_mags": " data.features=mags", "_pdf": "_pdf"}
    runs = {
        name + suffix: run(name + suffix, f"data=sdss_galaxies +experiment={name}{option}")
        for name in PAPER_GALAXIES
        for suffix, option in variants.items()
    }
    expected = contamination()
    summary = contamination_table(expected)
    page = (
        Path(__file__)
        .with_name("papers_template.md")
        .read_text(encoding="utf-8")
        .format(
            ablation=ablation(),
            confusion=confusion(runs["gg"]["test"]["classifier"]),
            galaxies=galaxies(runs),
            contamination=f"{table(summary.header, summary.rows)}\n\n{summary.note}",
            assumptions="\n".join(f"- {text}" for text in ASSUMPTIONS),
            quasars=quasars(),
            genetic=genetic(),
        )
    )
    (DOCS / "papers.md").write_text(page, encoding="utf-8")
    (DOCS / "images" / "contamination.png").write_bytes(contamination_plot(expected).png)
    shutil.copy(
        RESULTS / "papers" / "gg_pdf" / "figures" / "z_phot_z_spec.png",
        DOCS / "images" / "gg_pdf.png",
    )
