"""`dpbeam anonymize`: files, standard input or a watched folder in; rows and a ledger out."""
