"""The trusted core: budget, randomness, noise, selection and the ledger."""
