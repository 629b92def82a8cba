"""The types that the public calls return."""

from ckptinspect.analysis.difference_results import Difference as Difference
from ckptinspect.analysis.estimates import Estimate as Estimate
from ckptinspect.analysis.estimates import Estimates as Estimates
from ckptinspect.analysis.graph_summary import GraphSummary as GraphSummary
from ckptinspect.analysis.groups import Group as Group
from ckptinspect.analysis.sizes import Sizes as Sizes
from ckptinspect.analysis.stats import Stats as Stats
from ckptinspect.analysis.stats import TensorStats as TensorStats
from ckptinspect.analysis.tensor_details import Tensor as Tensor
from ckptinspect.analysis.tensor_list import Tensors as Tensors
from ckptinspect.analysis.usage import Usage as Usage
from ckptinspect.checks.findings import Finding as Finding
from ckptinspect.checks.findings import Report as Report
from ckptinspect.checks.findings import Result as Result
from ckptinspect.checks.findings import Skipped as Skipped
from ckptinspect.deploy.execute import Outputs as Outputs
from ckptinspect.deploy.freeze import Frozen as Frozen
from ckptinspect.discovery.passed_over import NotChecked as NotChecked
from ckptinspect.rewrite.export import Exported as Exported
from ckptinspect.rewrite.strip import Stripped as Stripped
from ckptinspect.runs.averaging import Averaged as Averaged
from ckptinspect.runs.prune_results import Pruned as Pruned
from ckptinspect.runs.results import History as History
from ckptinspect.runs.results import Status as Status
