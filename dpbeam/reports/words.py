"""How a ledger is put in words, both in the terminal and on the release report."""

import math

LARGEST_USEFUL_EPSILON = 10
NO_PROTECTION = "An ε this large gives next to no formal protection."
VERDICTS = {
    "kept": "kept",
    "coarsened": "coarsened (in bins, or pooled as rare)",
    "lost": "lost (too rare, unreadable or replaced)",
}
_STAGES = {
    "people": "counting people and their rows",
    "initialization": "learning the columns' types, ranges and values",
    "compression": "counting each column's values",
    "model": "measuring how the columns go together",
    "traits": "finding more values, and the columns that never change",
    "compression of persons": "counting people's own values",
    "compression of rows": "counting each column's values",
    "model of persons": "measuring how people's own facts go together",
    "model of rows": "measuring how the columns go together",
    "rules": "counting the rows that break a rule",
    "habits": "measuring habits",
    "population": "counting the population",
    "histograms": "counting the combinations",
    "windows": "sampling people, and removing small cells",
    "clustering": "finding the centroids and their sizes",
    "statistics": "measuring mutual information, correlations and clusters",
    "cells": "randomising each row's cells",
}


def stage_in_words(stage: str) -> str:
    """With several releases in one run, a stage's name ends in its ε."""
    name, at, epsilon = stage.partition(" at ε")
    return _STAGES.get(name, name) + at + epsilon


def odds(epsilon: float) -> str:
    """e^ε, rounded up, so that it never claims more than is proved."""
    places = 2 if epsilon >= 0.1 else 4
    return f"{math.ceil(math.exp(epsilon) * 10**places) / 10**places:,}"
