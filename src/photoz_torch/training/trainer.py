"""Run a Lightning module that holds its own data: quietly, on one device, writing no files."""

import logging
import warnings

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment


def train(module: LightningModule, device: torch.device, epochs: int, first: int = 0) -> None:
    """Call `module.training_step` with each epoch's number, up to `epochs` or until it stops."""
    loggers = {
        log: log.level for log in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))
    }
    for log in loggers:
        log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.filterwarnings("ignore", module="lightning")
            Trainer(
                accelerator=device.type,
                devices=[device.index or 0] if device.type == "cuda" else 1,
                plugins=[
                    LightningEnvironment()
                ],  # or Slurm's variables would start a distributed job
                max_epochs=1,
                barebones=True,
            ).fit(module, train_dataloaders=range(first, epochs))
    except SystemExit as stop:  # Lightning exits on a signal, after SIGTERM even with status 0
        raise KeyboardInterrupt from stop
    finally:
        for log, level in loggers.items():
            log.setLevel(level)
