"""Models the order of a person's rows: their times, and how each column steps along them."""
