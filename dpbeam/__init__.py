"""Release sensitive tables safely: differentially private synthetic data on Apache Beam."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Accountant",
    "Anonymization",
    "Clustering",
    "DatasetDescriptor",
    "Histograms",
    "KMeans",
    "Ledger",
    "MIAdaptiveDPAnonymizer",
    "Model",
    "Perturbation",
    "Synthesis",
    "UserError",
    "anonymize",
    "cluster",
    "cluster_errors",
    "histograms",
    "load_schema",
    "perturb",
    "synthesize",
]

if TYPE_CHECKING:
    from dpbeam.algorithms.model import Model
    from dpbeam.descriptors.dataset import DatasetDescriptor
    from dpbeam.descriptors.schema_files import load_schema
    from dpbeam.errors import UserError
    from dpbeam.evaluation.cluster_errors import cluster_errors
    from dpbeam.local.anonymization import Anonymization, anonymize
    from dpbeam.local.clustering import Clustering, cluster
    from dpbeam.local.histograms import Histograms, histograms
    from dpbeam.local.kmeans_estimator import KMeans
    from dpbeam.local.perturbation import Perturbation, perturb
    from dpbeam.local.perturbation_estimator import MIAdaptiveDPAnonymizer
    from dpbeam.local.synthesis import Synthesis, synthesize
    from dpbeam.privacy.accountant import Accountant
    from dpbeam.privacy.ledger import Ledger

# Loaded on first use, so that `dpbeam --help` imports nothing heavy.
_HOMES = {
    "Accountant": "privacy.accountant",
    "Anonymization": "local.anonymization",
    "Clustering": "local.clustering",
    "DatasetDescriptor": "descriptors.dataset",
    "Histograms": "local.histograms",
    "KMeans": "local.kmeans_estimator",
    "Ledger": "privacy.ledger",
    "MIAdaptiveDPAnonymizer": "local.perturbation_estimator",
    "Model": "algorithms.model",
    "Perturbation": "local.perturbation",
    "Synthesis": "local.synthesis",
    "UserError": "errors",
    "anonymize": "local.anonymization",
    "cluster": "local.clustering",
    "cluster_errors": "evaluation.cluster_errors",
    "histograms": "local.histograms",
    "load_schema": "descriptors.schema_files",
    "perturb": "local.perturbation",
    "synthesize": "local.synthesis",
}
_MODULES = ("castle", "privacyhistos", "transforms")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"dpbeam.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'dpbeam' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dpbeam.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
