"""For Dataflow's --setup_file, which builds the package by this script. See pyproject.toml."""

import setuptools

setuptools.setup()
