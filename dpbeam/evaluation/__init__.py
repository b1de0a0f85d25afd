"""How close a synthetic table is to the real one. These figures are exact, and not private."""
