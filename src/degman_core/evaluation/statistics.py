"""Figures with their 95% intervals, and tables of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import roc_auc_score
from tabulate import tabulate

Array = NDArray[Any]


def bootstrap(statistic: Callable[[Array], Any], count: int, draws: int) -> Array:
    """The 95% interval of a statistic of `count` images, given the indices of those drawn."""
    if count < 2:
        return np.full((2, *np.shape(statistic(np.arange(count)))), np.nan)
    found = stats.bootstrap(
        (np.arange(count),),
        statistic,
        n_resamples=draws,
        vectorized=False,
        method="percentile",
        rng=0,
    )
    return np.array(found.confidence_interval)


def rows_of(image: Array) -> Callable[[Array], Array]:
    """From drawn indices of the distinct images, to all the rows that those images have."""
    rows = [np.flatnonzero(image == number) for number in np.unique(image)]
    return lambda drawn: np.concatenate([rows[index] for index in drawn])


def auroc(scores: Array, degraded: Array) -> float:
    """In percent; chance if either side is empty."""
    return 100 * float(roc_auc_score(degraded, scores)) if 0 < degraded.mean() < 1 else 50.0


def auroc_with_interval(scores: Array, degraded: Array, image: Array) -> str:
    """Whole images are resampled, since an image and its corrupted copies are not independent."""
    rows = rows_of(image)
    low, high = bootstrap(
        lambda drawn: auroc(scores[chosen := rows(drawn)], degraded[chosen]), len(set(image)), 200
    )
    return f"{auroc(scores, degraded):.1f} ({low:.1f} to {high:.1f})"


def share_with_interval(flags: Array) -> str:
    low, high = stats.binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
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
