"""A catalogue in pieces, from a table or from files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from photoz_torch.catalog.columns import numbers
from photoz_torch.catalog.read import name_file_in_errors, name_line_in_errors, read_chunks
from photoz_torch.catalog.source import Source, row_ranges
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator, arguments
from photoz_torch.evaluation.condition import Condition
from photoz_torch.photometry import Photometry
from photoz_torch.photometry.inspection import Inspection
from photoz_torch.tomography.tally import Piece


def names_files(X: Any) -> bool:
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, str | PathLike | Source)


def pieces_of_table(
    model: Estimator, X: Any, weight: Any, photometry: Photometry | None
) -> Iterator[Piece]:
    features = model.features(X, photometry)
    weight = numbers(X, weight) if isinstance(weight, str) else weight
    weight = np.ones(len(features)) if weight is None else weight
    weight = arguments.per_row("weight", weight, len(features))
    for start, stop in row_ranges(0, len(features), model.chunk_rows):
        yield Piece(features[start:stop], weight[start:stop], {})


@dataclass(frozen=True)
class Files:
    """Catalogue files. Going through their pieces also holds them against the training set."""

    model: Estimator
    sources: Sequence[Source]
    photometry: Photometry | None
    weight: str | None
    where: Condition | None
    _inspections: dict[Path, Inspection] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.weight, str | None):
            raise PhotozError("for files, weight must be the name of a column")

    def __iter__(self) -> Iterator[Piece]:
        others = [*filter(None, [self.weight]), *(self.where.columns if self.where else ())]
        for source in self.sources:
            recipe = self.model.recipe_for(source.names, self.photometry)
            with name_file_in_errors(source.path):
                recipe.check_columns(source.names)
            for chunk in read_chunks(source, [*recipe.columns, *others]):
                for start, stop in row_ranges(0, len(chunk), self.model.chunk_rows):
                    with name_line_in_errors([source]), name_file_in_errors(source.path):
                        piece = self._piece(source.path, chunk[start:stop], recipe)
                    yield piece

    def _piece(self, path: Path, table: Any, recipe: Photometry) -> Piece:
        features = self.model.features(table, recipe)
        inspection = self.model.inspector(recipe).inspect(features, table)
        earlier = self._inspections.get(path)
        self._inspections[path] = inspection if earlier is None else earlier + inspection
        weight = numbers(table, self.weight) if self.weight else np.ones(len(table))
        cuts = {self.where.failure: self.where.holds(table)} if self.where else {}
        return Piece(features, weight, cuts)

    def mismatches(self) -> list[str]:
        """After the pass. It refuses files that cannot be what they are read as."""
        recipe = self.model.recipe_for(self.sources[0].names, self.photometry)
        return self.model.inspector(recipe).judge(self._inspections.items()).mismatches
