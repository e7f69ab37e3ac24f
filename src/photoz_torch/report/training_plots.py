"""Figures of how a model came about."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from photoz_torch.description import Stage
from photoz_torch.evaluation.experiment import Repeats
from photoz_torch.report.page import Plot
from photoz_torch.report.style import BLUE, RED, finish, literal, panels


def of_stages(stages: Mapping[str, Stage]) -> list[Plot]:
    shares = {
        name: x.learned["relevance"] for name, x in stages.items() if "relevance" in x.learned
    }
    return [*([_relevance(shares)] if shares else []), *([_progress(stages)] if stages else [])]


def _relevance(networks: Mapping[str, Mapping[str, float]]) -> Plot:
    """`networks` has each one's relevance of each input."""
    names = list(next(iter(networks.values())))
    longest = min(max(map(len, names)), 28)
    figure, (ax,) = panels(
        1,
        height=max(3.0, 1 + len(names) * (0.12 + 0.1 * len(networks))),
        left=0.4 + 0.085 * longest,
    )
    step = 0.8 / len(networks)
    hatches = cycle(("", "//", "..", "xx"))
    for place, (label, shares) in enumerate(networks.items()):
        rows = np.arange(len(names)) + (place + 0.5) * step - 0.4
        ax.barh(
            rows, list(shares.values()), step, label=label, hatch=next(hatches), ec="white", lw=0
        )
    ax.set_yticks(range(len(names)), [literal(name[:28]) for name in names])
    ax.set(xlabel="share of 1 / alpha", ylim=(len(names) - 0.5, -0.5))
    if len(networks) > 1:
        ax.legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    caption = (
        "How much freedom the evidence leaves each input's weights. An input near zero has been "
        "switched off."
    )
    return finish(figure, "relevance", "The relevance of each input", caption)


def _progress(stages: Mapping[str, Stage]) -> Plot:
    has_evidence = all("log_evidence" in stage.history for stage in stages.values())
    step_name = " or ".join(dict.fromkeys(stage.step_name for stage in stages.values()))
    figure, axes = panels(2 if has_evidence else 1)
    for label, stage in stages.items():
        steps = np.arange(1, len(stage.history["loss"]) + 1)
        (line,) = axes[0].plot(steps, stage.history["loss"], label=label, ls="-")
        if "val_loss" in stage.history:
            known = np.isfinite(stage.history["val_loss"])
            axes[0].plot(
                steps[known], stage.history["val_loss"][known], ":", color=line.get_color()
            )
        if has_evidence:
            evidence = stage.history["log_evidence"]
            axes[1].plot(steps, evidence - evidence.max(), ls="-", color=line.get_color())
    axes[0].set(xlabel=step_name, ylabel="loss a row")
    caption = "The loss should level off."
    if any("val_loss" in stage.history for stage in stages.values()):
        caption += (
            " Dotted, on a sample of rows as if each had been left out."
            if has_evidence
            else " Dotted, on held-out rows, which unlike the training rows are not degraded."
        )
    if has_evidence:
        axes[1].set_yscale("symlog", linthresh=10)
        axes[1].set(xlabel=step_name, ylabel="log evidence, less its maximum")
        axes[1].set_ylim(top=2)
        caption += " The evidence is on a logarithmic scale."
    if len(stages) > 4 or max(map(len, stages)) > 12:
        figure.subplots_adjust(right=0.66)
        axes[0].legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
    elif len(stages) > 1:
        axes[0].legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    return finish(figure, "training", "Training", caption)


def surface(values: np.ndarray, search: Mapping[str, Any], repeats: Repeats | None) -> Plot:
    powers = np.array(search["powers"], float)
    figure, (ax,) = panels(1, height=3.8)
    order, top = np.argsort(powers), min(values.max(), 1.6 * values.min())
    mesh = ax.pcolormesh(
        np.arange(1, len(values) + 1), powers[order], values.T[order], vmax=top, cmap="cividis_r"
    )
    figure.colorbar(mesh, label="var(dz) on validation rows", extend="max")
    figure.subplots_adjust(right=0.93)
    marks: dict[str, Any] = {"mec": "black", "clip_on": False, "zorder": 5}
    ax.plot(
        search["chosen"]["k"],
        search["chosen"]["p"],
        "*",
        ms=14,
        color=RED,
        label="this model",
        **marks,
    )
    if repeats:
        mean, std = repeats.spread.mean, repeats.spread.std
        label = f"mean of {repeats.splits} splits"
        ax.errorbar(
            mean["k"],
            mean["p"],
            std["p"],
            std["k"],
            "o",
            mfc="white",
            ecolor="black",
            label=label,
            **marks,
        )
    ax.set(xlabel="neighbours, k", ylabel="power of the distance, p")
    ax.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    caption = (
        "Lighter is better. With repeated splits, the surface is their mean and the bars are one "
        "standard deviation."
    )
    return finish(figure, "grid", "The k/p surface", caption)


def generations(history: Mapping[str, Sequence[float]]) -> Plot:
    figure, (ax,) = panels(1)
    steps = np.arange(1, len(history["best"]) + 1)
    ax.plot(steps, history["best"], color=BLUE, ls="-", label="best")
    ax.plot(steps, history["mean"], color=RED, ls="--", label="mean of the population")
    ax.set(xlabel="generation", ylabel="var(dz) on validation rows")
    ax.legend(loc="upper right")
    caption = (
        "The best of many tries flatters itself on validation rows; only the test rows say "
        "whether it is better."
    )
    return finish(figure, "genetic", "The genetic search", caption)
