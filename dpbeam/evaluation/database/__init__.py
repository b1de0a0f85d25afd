"""Scores a synthetic database against the real one, in one process and bounded memory."""
