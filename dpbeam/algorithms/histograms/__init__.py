"""Combined histograms: the config, the counts, their noise, and rows drawn from them."""
