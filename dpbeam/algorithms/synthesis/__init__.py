"""A whole synthesis: its config, its stages, its model, and the rows drawn from that."""
