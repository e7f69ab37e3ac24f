"""Fitting populations to a catalogue: to its colours alone, and to whatever spectra there are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from photoz_torch.simulation.abundance import Z_STEP
from photoz_torch.simulation.likelihood import Observed, log_likelihood
from photoz_torch.simulation.population import STEPS, STRIDE, dither, magnitude_bins
from photoz_torch.simulation.populations import Populations
from photoz_torch.simulation.redshifted import Redshifted
from photoz_torch.simulation.search import Candidates, Table, resample

BATCH = 160  # rows without redshifts, and as many with
# For each row, every population gets the first, and its share of the second.
_LEAST_CANDIDATES, _MORE_CANDIDATES = 5, 18
_DIFFERENTIATED = 4
_LEARNING_RATE = 0.08

# The populations are only a model, so no number of rows may count for more than this many.
_MOST_COLORS, _MOST_SPECTRA = 2000, 1000
# Spectra are mostly chosen by colour. p(z | fluxes) holds however they were chosen, so it weighs
# most; a little of p(z, fluxes) steadies the fit.
_CONDITIONAL_WEIGHT, _JOINT_WEIGHT = 2.5, 0.5
_ENOUGH_UNKNOWN = 0.1  # of the rows
_WRONG_REDSHIFT = -8.0  # log p below which a spectrum is taken to be wrong


class Redshifts(NamedTuple):
    """The numbers of some real rows, their redshifts, and their weights."""

    rows: Tensor
    z: Tensor
    weight: Tensor


class Batch(NamedTuple):
    """Some rows, their bins of magnitude, and their part of `Calibrator.log_allowed`."""

    rows: Observed
    bins: Tensor
    log_allowed: Tensor


@dataclass(frozen=True)
class Calibrator:
    """Maximises the likelihood of real rows, by stochastic gradients.

    A row's class, kind and redshift are drawn from their posterior, and the gradient is that of
    their likelihood (Fisher's identity).

    Attributes:
        model: It is changed in place.
        rows: All the real rows.
        share: Their chances of being drawn.
        log_allowed: (rows, members), far below 0 where a row is known not to be of a population.
        generator: The source of all randomness.
    """

    model: Populations
    rows: Observed
    share: Tensor
    log_allowed: Tensor
    generator: torch.Generator

    def batch(self, numbers: Tensor) -> Batch:
        rows = self.rows.take(numbers)
        bins = magnitude_bins(self.model.view.magnitudes, rows.magnitude, self.generator)
        return Batch(rows, bins, self.log_allowed[numbers])

    def random_batch(self, count: int = BATCH) -> Batch:
        return self.batch(self.share.multinomial(count, replacement=True, generator=self.generator))

    def spectra_batch(self, spectra: Redshifts, most: int = BATCH) -> tuple[Batch, Tensor]:
        """With the step of each row's redshift."""
        chosen = resample(spectra.weight[None], min(len(spectra.z), most), self.generator)[0]
        step = dither(spectra.z[chosen].log1p() / Z_STEP - 0.5, STEPS, self.generator)
        return self.batch(spectra.rows[chosen]), step

    def search(self, batch: Batch, tables: Sequence[Table], blur: float = 0.0) -> Candidates:
        shares, found = self.model.log_shares().detach()[batch.bins].exp().mean(0), []
        for table in tables:
            count = _LEAST_CANDIDATES + round(_MORE_CANDIDATES * float(shares[table.member]))
            found.append(table.sample(batch.rows, batch.bins, count, self.generator, blur))
        return _allowed(found, batch)

    def at_redshifts(self, batch: Batch, tables: Sequence[Table], step: Tensor) -> Candidates:
        found = [table.at_steps(batch.rows, batch.bins, step) for table in _redshifted(tables)]
        return _allowed(found, batch)

    def _with_gradient(
        self, batch: Batch, tables: Sequence[Table], found: Candidates, blur: float = 0.0
    ) -> Tensor:
        """For each row, a value whose gradient is that of the log of its candidates' sum."""
        chosen = found.take(resample(found.log_weight.softmax(1), _DIFFERENTIATED, self.generator))
        total, bands = torch.zeros(len(batch.bins)), self.model.bands
        for table in tables:
            own = chosen.member == table.member
            row, kind, step = own.nonzero()[:, 0], chosen.kind[own], chosen.step[own]
            if len(row):
                colors = table.population.colors(kind[:, None], step[:, None])
                log_p = log_likelihood(bands, batch.rows.take(row), colors, blur)[:, 0]
                log_p = log_p + table.log_prior[batch.bins[row], kind, step // STRIDE]
                total = total.index_add(0, row, log_p)
        return total / _DIFFERENTIATED

    def _spectra_term(self, spectra: Redshifts, tables: Sequence[Table]) -> Tensor:
        """The log likelihood of the redshifts, from one batch of them."""
        batch, step = self.spectra_batch(spectra)
        known = self.at_redshifts(batch, tables, step)
        anywhere = self.search(batch, _redshifted(tables))
        of_both, of_fluxes = (self._with_gradient(batch, tables, x) for x in (known, anywhere))

        log_p = known.log_weight.logsumexp(1) - anywhere.log_weight.logsumexp(1)
        # The search can miss the true redshift. Counting it in keeps p(z | fluxes) under 1.
        conditional = torch.sigmoid(-log_p) * (of_both - of_fluxes)
        believed = torch.sigmoid(log_p - _WRONG_REDSHIFT)
        # These rows have redshifts whatever the share of stars is, and so say nothing of it.
        log_shares = [table.log_share[batch.bins] for table in _redshifted(tables)]
        joint = of_both - torch.stack(log_shares).logsumexp(0)
        of_rows = believed * (_CONDITIONAL_WEIGHT * conditional + _JOINT_WEIGHT * joint)
        return _worth(spectra.weight, _MOST_SPECTRA) * of_rows.mean()

    @property
    def worth(self) -> float:
        """The number of rows that the colours count for."""
        return _worth(self.share, _MOST_COLORS)

    def _log_possible(self, batch: Batch) -> Tensor:
        """(rows, members): far below 0 where a row could not have been chosen from a population.

        Spectra are chosen by class, so they tell the shares only if there are no other rows.
        """
        is_unknown = (self.log_allowed == 0).all(1)
        return batch.log_allowed * (self.share[is_unknown].sum() > _ENOUGH_UNKNOWN)

    def loss(self, spectra: Redshifts | None = None, blur: float = 0.0) -> Tensor:
        """-log of the posterior, from one batch. `blur` is further scatter, in ln(flux)."""
        batch = self.random_batch()
        tables = Table.all_of(self.model, batch.bins)
        of_colors = self._with_gradient(batch, tables, self.search(batch, tables, blur), blur)
        log_shares = torch.stack([table.log_share[batch.bins] for table in tables], 1)
        of_colors = of_colors - (log_shares + self._log_possible(batch)).logsumexp(1)
        loss = self.model.penalty() - self.worth * of_colors.mean()
        return loss if spectra is None else loss - self._spectra_term(spectra, tables)

    def fit(self, steps: int, spectra: Redshifts | None = None) -> None:
        """Fit every correction."""
        zero_points = self.model.corrections["zero_points"]
        others = [each for each in self.model.parameters() if each is not zero_points]
        groups = [{"params": [zero_points]}, {"params": others}]
        optimizer = torch.optim.Adam(groups, betas=(0.8, 0.98), fused=True)
        of_zero_points, of_others = optimizer.param_groups
        for step in range(steps):
            of_others["lr"] = _LEARNING_RATE * min(1, (step + 1) / 5, 2 * (1 - step / steps))
            # Redshifts pin zero points down, however far off they are.
            of_zero_points["lr"] = of_others["lr"] * (4 if spectra else 1)
            optimizer.zero_grad()
            self.loss(spectra).backward()
            optimizer.step()

    @torch.no_grad()
    def by_member(self, batch: Batch, tables: Sequence[Table]) -> Tensor:
        """(rows, members): the log likelihood under each population alone, but for a constant."""
        found = self.search(batch, tables)
        each = [found.log_weight[:, found.member[0] == x.member].logsumexp(1) for x in tables]
        log_shares = [table.log_share[batch.bins] for table in tables]
        return torch.stack(each, 1) - torch.stack(log_shares, 1)

    @torch.no_grad()
    def log_evidence(self, batch: Batch, blur: float = 0.0) -> Tensor:
        """Each row's log likelihood, but for a constant."""
        tables = Table.all_of(self.model, batch.bins)
        return self.search(batch, tables, blur).log_weight.logsumexp(1)

    @torch.no_grad()
    def fit_shares(self) -> None:
        """Before anything else, or a population would adapt to the rows of another."""
        batch, model = self.random_batch(4 * BATCH), self.model
        log_likelihoods = self.by_member(batch, Table.all_of(model, batch.bins))
        for _ in range(20):
            log_shares = model.log_shares()[batch.bins]
            found = (log_shares + log_likelihoods).softmax(1).mean(0) + 1 / len(batch.bins)
            expected = (log_shares + self._log_possible(batch)).softmax(1).mean(0)
            change = (found / expected).log()
            model.corrections["shares"] += change / model.WIDTHS["shares"]
        model.corrections["shares"] -= model.corrections["shares"].median()


def _redshifted(tables: Sequence[Table]) -> list[Table]:
    return [table for table in tables if isinstance(table.population, Redshifted)]


def _allowed(parts: Sequence[Candidates], batch: Batch) -> Candidates:
    found = Candidates.joined(parts)
    found.log_weight.add_(batch.log_allowed.gather(1, found.member))
    return found


def _worth(weight: Tensor, most: float) -> float:
    """The effective number of rows, levelling off at `most`."""
    rows = float(weight.sum() ** 2 / weight.square().sum())
    return rows / (1 + rows / most)
