"""Figures of how a model came about."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from photoz_torch.report.page import Plot
from photoz_torch.report.style import BLUE, RED, finish, literal, panels


def relevance(networks: Mapping[str, Any]) -> Plot:
    names = list(next(iter(networks.values())).relevance_)
    longest = min(max(map(len, names)), 28)
    figure, (ax,) = panels(
        1, height=max(3.0, 1 + len(names) * (0.12 + 0.1 * len(networks))), left=0.4 + 0.085 * longest
    )
    step = 0.8 / len(networks)
    for place, ((label, network), hatch) in enumerate(zip(networks.items(), ("", "//", "..", "xx"), strict=False)):
        rows = np.arange(len(names)) + (place + 0.5) * step - 0.4
        ax.barh(rows, list(network.relevance_.values()), step, label=label, hatch=hatch, ec="white", lw=0)
    ax.set_yticks(range(len(names)), [literal(name[:28]) for name in names])
    ax.set(xlabel="share of 1 / alpha", ylim=(len(names) - 0.5, -0.5))
    if len(networks) > 1:
        ax.legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    caption = "How much freedom the evidence leaves each input's weights. An input near zero has been switched off."
    return finish(figure, "relevance", "The relevance of each input", caption)


def progress(networks: Mapping[str, Any]) -> Plot:
    bayesian = all("log_evidence" in network.history_ for network in networks.values())
    figure, axes = panels(2 if bayesian else 1)
    for label, network in networks.items():
        history = network.history_
        rounds = np.arange(1, len(history["loss"]) + 1)
        axes[0].plot(rounds, history["loss"], label=label)
        if bayesian:
            axes[1].plot(rounds, history["log_evidence"] - history["log_evidence"].max())
    axes[0].set(xlabel="round" if bayesian else "epoch", ylabel="training loss a row")
    if bayesian:
        axes[1].set_yscale("symlog", linthresh=10)
        axes[1].set(xlabel="round", ylabel="log evidence, less its maximum")
        axes[1].set_ylim(top=2)
    if len(networks) > 1:
        axes[0].legend(ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    return finish(
        figure,
        "training",
        "Training",
        "The loss should level off; the evidence is on a logarithmic scale."
        if bayesian
        else "The loss should level off.",
    )


def surface(results: dict[str, Any]) -> Plot:
    search, repeats = results["search"], results.get("repeats")
    values, powers = np.array((repeats or search)["surface"]), np.array(search["powers"], float)
    figure, (ax,) = panels(1, height=3.8)
    order, top = np.argsort(powers), min(values.max(), 1.6 * values.min())
    mesh = ax.pcolormesh(np.arange(1, len(values) + 1), powers[order], values.T[order], vmax=top, cmap="cividis_r")
    figure.colorbar(mesh, label="var(dz) on validation rows", extend="max")
    figure.subplots_adjust(right=0.93)
    marks: dict[str, Any] = {"mec": "black", "clip_on": False, "zorder": 5}
    ax.plot(search["chosen"]["k"], search["chosen"]["p"], "*", ms=14, color=RED, label="this model", **marks)
    if repeats:
        mean, std = repeats["mean"], repeats["std"]
        label = f"mean of {repeats['splits']} splits"
        ax.errorbar(mean["k"], mean["p"], std["p"], std["k"], "o", mfc="white", ecolor="black", label=label, **marks)
    ax.set(xlabel="neighbours, k", ylabel="power of the distance, p")
    ax.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    caption = (
        "Lighter is better. With repeated splits, the surface is their mean and the bars are one standard deviation."
    )
    return finish(figure, "grid", "The k/p surface", caption)


def generations(search: dict[str, Any]) -> Plot:
    figure, (ax,) = panels(1)
    steps = np.arange(1, len(search["history"]["best"]) + 1)
    ax.plot(steps, search["history"]["best"], color=BLUE, ls="-", label="best")
    ax.plot(steps, search["history"]["mean"], color=RED, ls="--", label="mean of the population")
    ax.set(xlabel="generation", ylabel="var(dz) on validation rows")
    ax.legend(loc="upper right")
    caption = "The best of many tries flatters itself on validation rows; only the test rows say whether it is better."
    return finish(figure, "genetic", "The genetic search", caption)
