from . import castle as castle
from . import privacyhistos as privacyhistos
from . import transforms as transforms
from .algorithms.synthesis.model import Model as Model
from .descriptors.dataset import DatasetDescriptor as DatasetDescriptor
from .descriptors.schema_files import load_schema as load_schema
from .errors import NeverMeasured as NeverMeasured
from .errors import RulesNotKept as RulesNotKept
from .errors import UserError as UserError
from .evaluation.cluster_errors import cluster_errors as cluster_errors
from .local.analysis import analyze as analyze
from .local.anonymization import Anonymization as Anonymization
from .local.anonymization import anonymize as anonymize
from .local.clustering import Clustering as Clustering
from .local.clustering import cluster as cluster
from .local.histograms import Histograms as Histograms
from .local.histograms import histograms as histograms
from .local.kmeans_estimator import KMeans as KMeans
from .local.perturbation import Perturbation as Perturbation
from .local.perturbation import perturb as perturb
from .local.perturbation_estimator import MIAdaptiveDPAnonymizer as MIAdaptiveDPAnonymizer
from .local.synthesis import Synthesis as Synthesis
from .local.synthesis import synthesize as synthesize
from .privacy.accountant import Accountant as Accountant
from .privacy.ledger import Ledger as Ledger

__version__: str
