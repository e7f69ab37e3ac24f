"""Scoring a model on a catalogue that is too large for memory.

A first pass counts the rows and draws some at random, which give the figures, the errors
and all breakdowns. A second pass writes every row's result straight to a file. If there were
more rows than were drawn, the overall metrics are made from a few of that file's columns.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from photoz_torch.catalog.column_types import conform, renamed, settle_schema
from photoz_torch.catalog.labels import NO_LABEL
from photoz_torch.catalog.read import all_have, name_file_in_errors, read_chunks, stored_names
from photoz_torch.catalog.source import Source, distinct, row_ranges
from photoz_torch.catalog.write import write_chunks
from photoz_torch.datasets.files import check_row_count, describe_files
from photoz_torch.errors import PhotozError
from photoz_torch.estimators import Estimator
from photoz_torch.estimators.arguments import check_redshifts
from photoz_torch.evaluation import metrics, selection
from photoz_torch.evaluation.condition import Condition
from photoz_torch.evaluation.nz import Bins
from photoz_torch.evaluation.score import (
    Confusion,
    Score,
    prediction_descriptions,
    predictions_table,
    score,
    score_rows,
)
from photoz_torch.evaluation.selection import DataSummary, Labels
from photoz_torch.outputs import count_flags, descriptions
from photoz_torch.photometry import Features, Photometry
from photoz_torch.photometry.sampling import Sampler, count_shared, share_of
from photoz_torch.photometry.stream import Chunk, Stream
from photoz_torch.placeholders import is_redshift
from photoz_torch.threads import chunk_threads, map_in_order

DRAWN_ROWS = 50_000
PIECE_ROWS = 1 << 14  # that one thread scores at a time


class _Labelled(NamedTuple):
    """A chunk, what is known of its objects, which can be scored, and what each cut removed."""

    chunk: Chunk
    z: np.ndarray
    classes: np.ndarray
    selected: np.ndarray
    removed: dict[str, int]


class _Piece(NamedTuple):
    """A few of the rows to score."""

    features: Features
    z: np.ndarray
    classes: np.ndarray
    row_numbers: np.ndarray
    ids: dict[str, Any]


class DrawnRows(NamedTuple):
    """Random rows, in the catalogue's order."""

    features: Features
    z: np.ndarray
    classes: np.ndarray
    lrg: np.ndarray
    row_numbers: np.ndarray


@dataclass(frozen=True)
class Overview:
    """What the first pass found.

    Attributes:
        summary: The counts, for reports.
        drawn: Random ones of the rows that can be scored, or all of them.
        seen_in_training: An estimate of the share of those rows that trained the model.
    """

    summary: DataSummary
    drawn: DrawnRows
    seen_in_training: float


@dataclass(frozen=True)
class Catalogue:
    """Files with known redshifts, to score a fitted model on.

    Attributes:
        model: The model.
        sources: The files.
        photometry: How they write their photometry.
        labels: Their redshift, class and ID columns.
        where: Which rows to score, if not all.
        bins: The edges or the number of the tomographic bins.
    """

    model: Estimator
    sources: Sequence[Source]
    photometry: Photometry
    labels: Labels
    where: Condition | None = None
    bins: Bins | None = None

    def _if_known(self, classes: np.ndarray) -> np.ndarray | None:
        return classes if self.labels.classes else None

    @cached_property
    def _stream(self) -> Stream:
        labels = self.labels
        others = [*labels.identifiers, *labels.required, *labels.class_columns]
        others += self.where.columns if self.where else []
        if all_have(self.sources, labels.target_flags):
            others.append(labels.target_flags)
        stream = Stream(self.model.reader(self.photometry), self.sources, others)
        for source in distinct(self.sources):
            photometry = self.model.reader(self.photometry).photometry_for(source.names)
            with name_file_in_errors(source.path):
                labels.check_apart_from(photometry, source.names)
        return stream

    def _label(self, chunk: Chunk) -> _Labelled:
        z, classes = self.labels.redshifts(chunk.table), self.labels.class_labels(chunk.table)
        cuts = selection.usable_rows(self.model, chunk.features, z, classes)
        if self.where:
            cuts[self.where.failure] = self.where.holds(chunk.table)
        classes = np.full(len(z), NO_LABEL, object) if classes is None else classes
        return _Labelled(chunk, z, classes, *selection.apply_cuts(cuts))

    def overview(self, most_drawn: int | None = None) -> Overview:
        """The first pass. It refuses a catalogue that cannot be what it is read as."""
        check_row_count(sum(source.rows or 0 for source in self.sources))
        model, sampler = self.model, Sampler(most_drawn or DRAWN_ROWS)
        removed: Counter[str] = Counter()
        checksum, shared = hashlib.sha256(), np.zeros(2, int)
        lowest, highest, rows_read = math.inf, -math.inf, 0
        for chunk, z, classes, selected, counts in self._stream.map(self._label):
            removed.update(counts)
            checksum.update(selection.redshift_bytes(z))
            lrg = selection.find_lrgs(chunk.table, chunk.features, self.labels, None)[0]
            lrg = np.zeros(len(z), bool) if lrg is None else lrg
            features, row_numbers = chunk.features[selected], rows_read + np.flatnonzero(selected)
            sampler.add(features, z[selected], classes[selected], lrg[selected], row_numbers)
            shared += count_shared(features, model.fingerprints_)  # `where` may cut them out
            measured = z[selected & is_redshift(z)]
            lowest, highest = measured.min(initial=lowest), measured.max(initial=highest)
            rows_read += len(z)
            check_row_count(rows_read)

        description, findings = describe_files(self.sources), self._stream.findings
        if not rows_read:
            raise PhotozError(f"{description} has no rows")
        selected_rows = rows_read - removed.total()
        selection.check_any_left(selected_rows, removed)
        drawn = DrawnRows(*sampler.columns())
        check_redshifts(drawn.features, drawn.z)
        summary = DataSummary(
            description=description,
            simulated=False,
            cuts=dict(removed),
            rows_selected=selected_rows,
            columns=model.reader(self.photometry).describe(self.sources[0].column_units),
            measurements=findings.measurements,
            redshift_column=self.labels.redshift,
            redshift_cuts={},
            redshift_range=(float(lowest), float(highest)),
            features=model.predictor_.feature_set.names,
            checksum=checksum.hexdigest(),
            notes=[],
            mismatches=findings.mismatches,
        )
        return Overview(summary, drawn, share_of(shared))

    def _id_tables(self) -> Iterator[pa.Table]:
        """The ID column alone, under the first file's spelling."""
        names = stored_names(self.sources[0], self.labels.identifiers)
        for source in self.sources:
            for table in read_chunks(source, names):
                yield renamed(table, names)

    def _id_schema(self) -> pa.Schema:
        """One type for the IDs of all files. It has no fields if there is no ID column."""
        if not self.labels.id:
            return pa.schema([])
        schemas = [table.schema for table in self._id_tables()]
        return settle_schema(schemas, self._id_tables, schemas[0].names)

    def _pieces(self, id_schema: pa.Schema) -> Iterator[_Piece]:
        first_row = 0
        for chunk, z, classes, selected, _ in self._stream.map(self._label):
            ids = chunk.table.select(stored_names(chunk.source, id_schema.names))
            ids = conform(renamed(ids, id_schema.names), id_schema)
            rows = np.flatnonzero(selected)
            for start, stop in row_ranges(0, len(rows), PIECE_ROWS) if len(rows) else ():
                piece = rows[start:stop]
                id_columns = {name: ids[name].take(piece) for name in id_schema.names}
                yield _Piece(
                    chunk.features[piece], z[piece], classes[piece], first_row + piece, id_columns
                )
            first_row += len(z)

    def score(
        self,
        overview: Overview,
        path: Path,
        provenance: dict[str, Any],
        advance: Callable[[int, int | None], None],
    ) -> Score:
        """Score every row into the Parquet file `path`. `advance` gets each step's rows and all."""
        model, drawn, total = self.model, overview.drawn, overview.summary.rows_selected
        result = score(
            model, drawn.features, drawn.z, None, self._if_known(drawn.classes), self.bins
        )
        all_drawn = len(drawn.z) == total

        def scored(piece: _Piece) -> pa.Table:
            features, z, classes, row_numbers, ids = piece
            if all_drawn:
                places = np.searchsorted(drawn.row_numbers, row_numbers)
                rows = {name: values[places] for name, values in result.rows.items()}
            else:
                rows = score_rows(model, features, z, self._if_known(classes))[0]
            return predictions_table(rows, row_numbers, ids)

        with chunk_threads() as threads:
            tables = map_in_order(scored, self._pieces(self._id_schema()), threads)
            first = next(tables)

            def all_tables() -> Iterator[pa.Table]:
                yield first
                for table in tables:
                    yield table
                    advance(len(table), total - len(first))

            write_chunks(path, first.schema, all_tables, prediction_descriptions(model), provenance)
        return result if all_drawn else _with_all_rows(model, result, path)


def _usable_values(path: Path, name: str) -> np.ndarray:
    """A column's values in the rows that have a redshift, without a second copy in memory."""
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        values, count = np.empty(file.metadata.num_rows, np.float32), 0
        for batch in file.iter_batches(columns=list({name, "z_phot"}), use_threads=False):
            usable = batch[name].to_numpy()[np.isfinite(batch["z_phot"].to_numpy())]
            values[count : count + len(usable)] = usable
            count += len(usable)
    return values[:count]


def _with_all_rows(model: Estimator, drawn: Score, path: Path) -> Score:
    """The score of the drawn rows, with the overall figures of all the rows in a file."""
    pa.default_memory_pool().release_unused()
    z = _usable_values(path, "z_spec")
    overall = metrics.point_metrics(_usable_values(path, "z_phot"), z)
    confusions = {}
    for name, confusion in drawn.confusions.items():
        column = confusion.boundary.column
        rows = {column: _usable_values(path, column), "z_spec": z}
        confusions[name] = Confusion.of(confusion.boundary, rows)
    if classifier := model.diagnostics().classifier:
        overall[metrics.ACCURACY.name] = confusions[classifier.name].accuracy
    scores = {column.name: _usable_values(path, column.name) for column in metrics.SCORE_COLUMNS}
    overall |= metrics.density_metrics(scores)
    if drawn.classes:
        names = descriptions(metrics.CLASS_COLUMNS)
        overall |= metrics.class_metrics({name: _usable_values(path, name) for name in names})
    flags = pq.read_table(path, columns=["flags"], use_threads=False)["flags"].to_numpy()
    shrink = (drawn.row_count / len(flags)) ** 0.5
    return replace(
        drawn,
        overall=overall,
        errors={name: error * shrink for name, error in drawn.errors.items()},
        confusions=confusions,
        flags=count_flags(flags),
        row_count=len(flags),
    )
