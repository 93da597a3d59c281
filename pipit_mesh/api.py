"""The names that `pipit_mesh` offers."""

from pipit_mesh_readers.errors import (
    DamagedTraceError,
    MissingTrafficWarning,
    PipitMeshError,
    TraceError,
    TraceNotFoundError,
    UsageError,
)

from .analysis.call_tree import CallTree
from .analysis.critical_path import CriticalPath
from .analysis.histogram import Histogram
from .analysis.waits import Waits
from .campaign import batch, diff
from .export.simgrid import to_simgrid
from .overlay import Overlay, plot_comparison, plot_difference, plot_links
from .placement import Placement, auto_logical_to_physical, logical_to_physical
from .placement.optimizer import optimize_placement, propose_placement
from .plan import Plan, reshard
from .reading import read_profile, read_traffic
from .terminal import visualize_device_mesh
from .topology import Dragonfly, FatTree, GpuCluster, Graph, Mesh, SwitchTree, Topology, Torus
from .trace import Trace
from .traffic import Traffic

__all__ = [
    "CallTree",
    "CriticalPath",
    "DamagedTraceError",
    "Dragonfly",
    "FatTree",
    "GpuCluster",
    "Graph",
    "Histogram",
    "Mesh",
    "MissingTrafficWarning",
    "Overlay",
    "PipitMeshError",
    "Placement",
    "Plan",
    "SwitchTree",
    "Topology",
    "Torus",
    "Trace",
    "TraceError",
    "TraceNotFoundError",
    "Traffic",
    "UsageError",
    "Waits",
    "auto_logical_to_physical",
    "batch",
    "diff",
    "logical_to_physical",
    "optimize_placement",
    "plot_comparison",
    "plot_difference",
    "plot_links",
    "propose_placement",
    "read_profile",
    "read_traffic",
    "reshard",
    "to_simgrid",
    "visualize_device_mesh",
]
