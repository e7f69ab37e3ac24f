"""The shortcuts of prediction: merged Gaussians, and a student that stands in for the ensemble."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from photoz_torch.errors import PhotozError
from photoz_torch.fitted.networks import GAUSSIANS, Networks, Student, Weights
from photoz_torch.fitting.ensemble import EnsembleSettings, Sizes
from photoz_torch.fitting.inputs import FitOptions
from photoz_torch.nn import MixtureNetwork
from photoz_torch.photometry import Features
from photoz_torch.tensors import pick_device
from photoz_torch.training import trainer
from photoz_torch.training.distillation import EPOCHS, DistillationModule, TransferData

log = logging.getLogger(__name__)


def distil(
    networks: Networks,
    samples: Sequence[Features],
    settings: EnsembleSettings,
    options: FitOptions,
    rehearse: bool = False,
) -> Networks:
    """`networks` with the shortcuts that suit them. The rest is as for `TransferData`."""
    ensemble, device = networks.ensemble, pick_device(options.device)
    members, each = ensemble.settings["members"], ensemble.settings["components"]
    if not settings.tolerance or members == 1:
        return networks
    gaussians = min(max(GAUSSIANS, each), members * each)
    networks = replace(networks, gaussians=gaussians)
    if settings.network is not None:  # a network of the user's own is the one that they want run
        return networks

    data = TransferData(
        ensemble.weights.build(MixtureNetwork).to(device),
        ensemble.encoding,
        samples,
        gaussians,
        effort=min(1, ensemble.settings["epochs"] / Sizes.for_rows(len(samples[0])).epochs),
        rehearse=rehearse,
        optional_errors=settings.optional_errors,
        seed=options.seed,
    )
    if not data.taught:
        return networks
    log.info("teaching one network to give the ensemble's p(z)")
    student = deepcopy(data.ensemble)
    student.resize_to(1)  # the first member knows most of the answer already
    student.split_into(gaussians)
    made = trainer.make_trainer({"limit_val_batches": 0}, device, EPOCHS)
    try:
        trainer.fit(made, DistillationModule(student.train()), data)
    except PhotozError:  # it diverged, which must not cost the ensemble
        log.warning("No single network could learn the ensemble's p(z), so all will predict.")
        return networks
    cde_cost = max(data.cde_cost(student.to(device).eval(), x) for x in data.checked)
    return replace(networks, student=Student(Weights.of(student), cde_cost))
