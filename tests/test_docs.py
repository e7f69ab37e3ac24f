"""The manual's commands and code, and the notebooks.

A block that cannot run here says why in a comment above it.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, rows_of

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: .+? -->\n)?```(\w+)\n(.*?)```", re.DOTALL)


def blocks(page):
    return [
        (language, code)
        for skipped, language, code in BLOCK.findall(page.read_text())
        if not skipped
    ]


@pytest.fixture
def example_files(catalogue, galaxies):
    """The files that the manual speaks of."""
    table = rows_of(galaxies.all, slice(5000))
    survey = {"objid": table["id"], "ra": table["ra"], "dec": table["dec"]}
    survey |= {f"mag_{b}": table[b] for b in "griz"} | {
        f"magerr_{b}": table[f"err_{b}"] for b in "griz"
    }
    catalogue("spectra.fits", survey | {"z_spec": table["redshift"]})
    catalogue("more_spectra.csv", rows_of(survey | {"z_spec": table["redshift"]}, slice(500)))
    catalogue("survey.parquet", survey)
    color = table["g"] - table["r"]  # the sample has only galaxies, so these labels are made up
    labels = np.select([color < 0.45, color < 0.6], ["STAR", "QSO"], "GALAXY")
    classified = survey | {"z_spec": table["redshift"] * (labels != "STAR"), "class": labels}
    catalogue("classified.fits", rows_of(classified, slice(1200)))
    catalogue("bright.parquet", rows_of(table, table["r"] < 16.5))
    vizier = {f"{b}mag": table[b] for b in "griz"} | {
        f"e_{b}mag": table[f"err_{b}"] for b in "griz"
    }
    file = catalogue("vizier.csv", vizier)
    file.with_suffix(".tsv").write_text(file.read_text().replace(",", "|"))
    ultraviolet = {
        "fuv_mag": table["u"] + 2 + table["err_u"],
        "nuv_mag": table["u"] + 1,
        "e_bv": np.full(5000, 0.02),
    }
    catalogue("galex.csv", {"ra": table["ra"], "dec": table["dec"]} | ultraviolet)
    for index in range(2):
        catalogue(f"tiles/{index}.parquet", rows_of(table, slice(index, None, 2)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_the_page_runs(page, photoz, example_files):
    namespace = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, namespace)
        elif language == "yaml":
            path = Path(re.search(r"Save this as `(.+?)`", page.read_text())[1])
            path.parent.mkdir(parents=True)
            path.write_text(code)
        else:
            for line in filter(None, code.replace("\\\n", " ").splitlines()):
                program, *words = shlex.split(line, comments=True)
                assert program == "photoz"
                photoz(*words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / (target or page.name)
        assert file.exists()
        headings = re.findall(r"^#+ (.*)$", file.read_text(), re.MULTILINE) if anchor else []
        as_github_does = [
            re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
        ]
        assert not anchor or anchor in as_github_does


@pytest.mark.slow
@pytest.mark.parametrize(
    "notebook", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.name
)
def test_the_notebook_runs(notebook, tmp_path):
    import nbclient
    import nbformat

    done = nbclient.execute(nbformat.read(notebook, 4), cwd=tmp_path, timeout=300)
    assert any(
        "image/png" in output.get("data", {})
        for cell in done.cells
        for output in cell.get("outputs", [])
    )
