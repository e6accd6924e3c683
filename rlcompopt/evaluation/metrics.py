"""The paper's metrics, from sizes. docs/evaluation.md defines them."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 2000


class SuiteScore(msgspec.Struct):
    programs: int
    mean_over_oz: float
    interval: tuple[float, float]
    geometric_mean_over_oz: float


class Score(msgspec.Struct):
    mean_over_oz: float
    # 95%, from drawing programs with replacement within each suite.
    interval: tuple[float, float]
    geometric_mean_over_oz: float
    pooled_gain: float
    interquartile_mean: float
    smaller: int
    larger: int
    suites: dict[str, SuiteScore]


def _interval(resampled: NDArray[np.float64]) -> tuple[float, float]:
    low, high = np.percentile(resampled, [2.5, 97.5]).tolist()
    return low, high


def score(suites: Sequence[str], baselines: Sequence[int], sizes: Sequence[int]) -> Score:
    names, baseline, size = np.array(suites), np.array(baselines), np.array(sizes)
    gains = (baseline - size) / np.maximum(baseline, 1)
    log_ratios = np.log(np.maximum(baseline, 1) / np.maximum(size, 1))
    rng = np.random.default_rng(0)
    by_suite, resampled = {}, []
    for name in sorted(set(suites)):
        own = gains[names == name]
        resampled.append(
            np.array([own[draw].mean() for draw in (rng.integers(len(own), size=len(own)) for _ in range(_RESAMPLES))])
        )
        geometric = float(np.exp(log_ratios[names == name].mean()))
        by_suite[name] = SuiteScore(len(own), float(own.mean()), _interval(resampled[-1]), geometric)
    quarter = len(gains) // 4
    return Score(
        mean_over_oz=float(np.mean([each.mean_over_oz for each in by_suite.values()])),
        interval=_interval(np.mean(resampled, axis=0)),
        geometric_mean_over_oz=float(
            np.exp(np.log([each.geometric_mean_over_oz for each in by_suite.values()]).mean())
        ),
        pooled_gain=float((baseline - size).sum() / max(1, baseline.sum())),
        interquartile_mean=float(np.sort(gains)[quarter : len(gains) - quarter].mean()),
        smaller=int((size < baseline).sum()),
        larger=int((size > baseline).sum()),
        suites=by_suite,
    )
