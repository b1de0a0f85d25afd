"""Each stage, and each whole method, as a PTransform for your own pipeline."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dpbeam.formats.options import ReadOptions, WriteOptions
    from dpbeam.transforms.anonymization import Anonymize
    from dpbeam.transforms.budget import BuildLedger
    from dpbeam.transforms.clustering import Cluster
    from dpbeam.transforms.contributions import BoundContributions
    from dpbeam.transforms.histograms import CombineHistograms
    from dpbeam.transforms.initialization import ComputeQuantiles, LearnDescriptor, SelectCategories
    from dpbeam.transforms.local_runner import LocalRunner
    from dpbeam.transforms.modelling import CompressDomain, EncodeColumns, FitModel
    from dpbeam.transforms.perturbation import Perturb
    from dpbeam.transforms.reading import OpenTable, ReadTable
    from dpbeam.transforms.sampling import SampleRows
    from dpbeam.transforms.synthesis import Synthesize
    from dpbeam.transforms.writing import WriteTable

__all__ = [
    "Anonymize",
    "BoundContributions",
    "BuildLedger",
    "Cluster",
    "CombineHistograms",
    "CompressDomain",
    "ComputeQuantiles",
    "EncodeColumns",
    "FitModel",
    "LearnDescriptor",
    "LocalRunner",
    "OpenTable",
    "Perturb",
    "ReadOptions",
    "ReadTable",
    "SampleRows",
    "SelectCategories",
    "Synthesize",
    "WriteOptions",
    "WriteTable",
]

# Loaded on first use, so that no job waits for the libraries of another.
_HOMES = {
    "Anonymize": "transforms.anonymization",
    "BoundContributions": "transforms.contributions",
    "BuildLedger": "transforms.budget",
    "Cluster": "transforms.clustering",
    "CombineHistograms": "transforms.histograms",
    "CompressDomain": "transforms.modelling",
    "ComputeQuantiles": "transforms.initialization",
    "EncodeColumns": "transforms.modelling",
    "FitModel": "transforms.modelling",
    "LearnDescriptor": "transforms.initialization",
    "LocalRunner": "transforms.local_runner",
    "OpenTable": "transforms.reading",
    "Perturb": "transforms.perturbation",
    "ReadOptions": "formats.options",
    "ReadTable": "transforms.reading",
    "SampleRows": "transforms.sampling",
    "SelectCategories": "transforms.initialization",
    "Synthesize": "transforms.synthesis",
    "WriteOptions": "formats.options",
    "WriteTable": "transforms.writing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"dpbeam.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
