"""The mechanisms that select and measure marginals. Each is the `MECHANISM` of its own module."""

NAMES = ("aim", "mst", "swift", "independent")
