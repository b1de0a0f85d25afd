"""Better estimates of counts, from the noisy counts beside them. This is post-processing."""

import numpy as np

_WIDTHS = (1, 2, 4, 8)
_FEWEST_COUNTS = 4


def _neighbours_mean(noisy: np.ndarray, width: int) -> np.ndarray:
    """Each count is left out of its own mean, so the widths can be compared fairly."""
    reach = 3 * width
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    kernel[reach] = 0
    sums, weights = (np.convolve(part, kernel)[reach:-reach] for part in (noisy, noisy * 0 + 1))
    return sums / weights


def smoothed(noisy: np.ndarray, sigma: float, *, in_order: bool) -> np.ndarray:
    """Each count moves toward the mean of its neighbours, as far as noise could explain the gap.

    Counts in no order are all neighbours. True counts are taken to scatter in proportion to that
    mean, by a factor that is read off these counts.
    """
    if len(noisy) < _FEWEST_COUNTS:
        return noisy
    means = [(noisy.sum() - noisy) / (len(noisy) - 1)]
    means += [_neighbours_mean(noisy, width) for width in _WIDTHS if in_order]
    mean = min(means, key=lambda mean: np.square(noisy - mean).sum()).clip(0)
    scatter = np.square(mean + sigma / 4)
    scatter *= max((np.square(noisy - mean) - sigma**2).sum() / scatter.sum(), 0)
    scatter += mean + (sigma / 8) ** 2  # chance alone scatters them so much
    return mean + (noisy - mean) * scatter / (scatter + sigma**2)
