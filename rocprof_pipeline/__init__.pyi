from .analysis.advice.rule import Rule as Rule
from .batch.checking import check as check
from .batch.compacting import compact as compact
from .batch.converting import batch as batch
from .batch.recomputing import recompute as recompute
from .batch.removing import remove as remove
from .capture.arming import arm as arm
from .capture.arming import sdk_version as sdk_version
from .capture.arming import stamp as stamp
from .capture.hsa import call_text as call_text
from .capture.hsa import hsa_functions as hsa_functions
from .capture.session import Run as Run
from .capture.session import capture as capture
from .capture.simulated import simulate as simulate
from .capture.timestamps import fit_timestamps as fit_timestamps
from .planning.configs import CounterConfig as CounterConfig
from .planning.passes import Plan as Plan
from .profile.gpu_catalog import CounterCatalog as CounterCatalog
from .profile.gpu_catalog import catalog as catalog
from .profile.opening import from_samples as from_samples
from .profile.opening import scan as scan
from .profile.profile import Profile as Profile
from .store.warehouse import export as export
from .tables.errors import ProfilerError as ProfilerError
from .tables.errors import ProfilerWarning as ProfilerWarning
from .tables.status import Status as Status

__version__: str
