"""Save one small model of each kind, with its predictions, in the current format.

Existing files stay.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from sklearn.base import clone

from photoz_torch import MixtureEnsemble, save
from photoz_torch.catalog import read_table, write_table
from photoz_torch.datasets import load_dataset
from photoz_torch.modelfile.archive import FORMAT

TESTS = Path(__file__).parents[1] / "tests"

if __name__ == "__main__":
    sys.path.insert(0, str(TESTS))
    from conftest import small_models

    folder, table = TESTS / "saved_models" / f"format_{FORMAT}", load_dataset("sample").table
    folder.mkdir(parents=True, exist_ok=True)
    inputs = folder.with_name("inputs.parquet")
    if not inputs.exists():
        rows = np.append(np.arange(1, 10_000, 500), np.flatnonzero(np.isnan(table["u"]))[:2])
        write_table(
            inputs, table.take(rows).select([*"ugriz", *(f"err_{band}" for band in "ugriz")])
        )
    train = table.take(np.arange(0, 10_000, 8))
    filters = [f"sdss2010-{band}" for band in "ugriz"]
    pretrained = MixtureEnsemble(
        2, layers=2, hidden=16, epochs=4, filters=filters, simulated_rows=9000
    )
    distilled = MixtureEnsemble(4, components=5, layers=2, hidden=16, epochs=4, tolerance=1)
    others = {"with_filters": pretrained, "with_student": distilled}
    others["with_classes"] = MixtureEnsemble(2, components=4, layers=2, hidden=16, epochs=4)
    others["with_everything"] = clone(pretrained).set_params(simulated_rows=4000, tolerance=1)
    # Made-up classes: the sample has only galaxies.
    color = train["g"].to_numpy() - train["r"].to_numpy()
    classes = np.select([color < 0.5, color < 0.8], ["star", "blue"], "red")
    for kind, model in (small_models() | others).items():
        if (folder / f"{kind}.photoz").exists():
            continue
        more = {"classes": classes} if kind in ("with_classes", "with_everything") else {}
        more |= {"z_range": (0.04, 0.17)} if kind == "with_everything" else {}
        save(model.fit(train, train["redshift"], **more), folder / f"{kind}.photoz")
        write_table(folder / f"{kind}.parquet", pa.table(model.predict_columns(read_table(inputs))))
