"""Figures with their 95% intervals, and tables of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest, mannwhitneyu
from tabulate import tabulate

Array = NDArray[Any]


def bootstrap(statistic: Callable[[Array], Any], count: int, draws: int) -> Array:
    """The 95% interval of a statistic of `count` images, given how often each was drawn."""
    rng = np.random.default_rng(0)
    values = [statistic(rng.multinomial(count, np.full(count, 1 / count))) for _ in range(draws)]
    return np.asarray(np.nanquantile(values, [0.025, 0.975], axis=0))


def auroc(clean: Array, degraded: Array) -> float:
    """In percent; NaN if either side is empty."""
    if not len(clean) or not len(degraded):
        return float("nan")
    return (
        100
        * float(mannwhitneyu(degraded, clean, method="asymptotic").statistic)
        / (len(clean) * len(degraded))
    )


def auroc_with_interval(scores: Array, degraded: Array, image: Array) -> str:
    """Whole images are resampled, since an image and its corrupted copies are not independent."""
    _, index = np.unique(image, return_inverse=True)

    def of(times: Array) -> float:
        rows = np.repeat(np.arange(len(scores)), times[index])
        return auroc(scores[rows][~degraded[rows]], scores[rows][degraded[rows]])

    low, high = bootstrap(of, index.max() + 1, draws=300)
    return f"{auroc(scores[~degraded], scores[degraded]):.1f} ({low:.1f} to {high:.1f})"


def share_with_interval(flags: Array) -> str:
    low, high = binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return f"{flags.sum()} of {len(flags)}, {flags.mean():.1%} ({low:.1%} to {high:.1%})"


def table(headers: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    # Folder and class names must not end a cell or start markup.
    escape = str.maketrans({"|": "\\|", "<": "\\<", "\n": " "})
    cells = [
        [f"{cell:.1f}" if isinstance(cell, float) else str(cell).translate(escape) for cell in row]
        for row in rows
    ]
    return tabulate(cells, [str(header) for header in headers], "github", disable_numparse=True)


def document(sections: Mapping[str, str]) -> str:
    return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections.items() if body) + "\n"
