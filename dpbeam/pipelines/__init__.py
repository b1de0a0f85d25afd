"""Whole jobs: from files, through one Beam graph, to a release."""
