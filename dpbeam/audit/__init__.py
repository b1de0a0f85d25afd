"""Checks each job's guarantee against its code. `dpbeam audit` is the only public way in."""
