"""The names of what a training run leaves in its folder, which no other command may replace."""

from pathlib import Path

from photoz_torch.errors import PhotozError

MODEL, CONFIG, PREDICTIONS = "model.photoz", "config.yaml", "predictions.parquet"
OUT_OF_FOLD, BOARD = "out_of_fold.parquet", "tensorboard"
SPECTRA, FOLDS = "spectra.npz", "folds.npz"
UNFINISHED = "fit.partial"  # checkpoints, and the config that they belong to
RESULTS = (
    "metrics.json",
    PREDICTIONS,
    OUT_OF_FOLD,
    SPECTRA,
    FOLDS,
    "report.html",
    "figures",
    BOARD,
)


def check_no_run_loses(path: Path) -> None:
    """Refuse to write one of a training run's own results, whatever the options say."""
    folder = path.resolve().parent
    is_run = (folder / UNFINISHED).is_dir() or all((folder / x).exists() for x in (MODEL, CONFIG))
    if is_run and path.resolve().name in RESULTS:
        raise PhotozError(
            f"{path.parent} is a training run's folder, and {path.name} there is that run's; "
            f"choose another output, such as one in {path.parent / 'check'}"
        )
