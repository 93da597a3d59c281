"""A trace's tables, and the questions that can be asked of them."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from pipit_mesh_readers.arrays import Array
from pipit_mesh_readers.formats import ALL_FORMATS
from pipit_mesh_readers.selection import Processes, repeatable
from pipit_mesh_readers.sources import Paths
from pipit_mesh_readers.tables import Job, Tables, column

from .analysis import collectives, filtering, frames, matching, volume
from .analysis.events import events_frame
from .analysis.histogram import Bins, Histogram, edges_for
from .analysis.timing import Timing
from .analysis.traffic import traffic_of
from .notebook import summary_html
from .options import Kind, MessageType, Output, Scale, listed
from .overlay import Overlay
from .placement import Where
from .reading import read_tables, servers_on
from .text import counted
from .trace_time import TimedTrace
from .traffic import Traffic
from .traffic.choice import Algorithms
from .traffic.inout import Grouping, stages_of
from .traffic.traffic import diagnostics_frame
from .units import Time, format_bytes, format_time

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap


class Trace(TimedTrace):
    """One run of a parallel job. It never changes; each table is built on first use.

    Throughout, `output` is "size" for bytes or "count" for messages, and `kind` is "all",
    "p2p" or "collective". A trace does not say how its collectives ran, so their pairs are
    modelled: `algorithms`, such as {"allreduce": "ring"}, overrides the library's usual choice.
    """

    def __init__(
        self, job: Job, tables: Tables, cut_from: tuple[Timing, filtering.Choice] | None = None
    ) -> None:
        super().__init__(Timing(job, tables, cut_from))
        self._job, self._tables = job, tables

    @classmethod
    def read(cls, path: Paths, *, processes: Processes = None, salvage: bool = False) -> "Trace":
        """Read a trace in any format that is supported.

        Here and below, `processes` keeps only those ranks, and `salvage` keeps what is intact of
        a damaged trace and lists the losses in `diagnostics`.
        """
        return cls(*read_tables(path, ALL_FORMATS, processes, salvage))

    @classmethod
    def from_otf2(
        cls, path: Paths, *, processes: Processes = None, salvage: bool = False
    ) -> "Trace":
        """Read an OTF2 archive, given its folder or its anchor file."""
        return cls(*read_tables(path, ["otf2"], processes, salvage))

    @classmethod
    def from_chrome(
        cls, path: Paths, *, processes: Processes = None, salvage: bool = False
    ) -> "Trace":
        """Read Chrome or PyTorch JSON: a file, a folder, a glob or a list, plain or compressed."""
        return cls(*read_tables(path, ["chrome"], processes, salvage))

    @classmethod
    def from_mpi(
        cls, path: Paths, *, processes: Processes = None, salvage: bool = False
    ) -> "Trace":
        """Read Open MPI's monitoring files, or a Paraver trace."""
        return cls(*read_tables(path, ["mpi.paraver", "mpi.monitoring"], processes, salvage))

    @classmethod
    def from_csv(
        cls, path: Paths, *, processes: Processes = None, salvage: bool = False
    ) -> "Trace":
        """Read Pipit's table of events, or a table of Sender, Receiver and Bytes."""
        return cls(*read_tables(path, ["csv_trace"], processes, salvage))

    @classmethod
    def from_parquet(
        cls, path: Paths, *, processes: Processes = None, salvage: bool = False
    ) -> "Trace":
        """Read a folder that `to_parquet` wrote."""
        return cls(*read_tables(path, ["parquet"], processes, salvage))

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write every table into a folder of Parquet files."""
        from .export.parquet import write_parquet

        write_parquet(self._job, self._tables, path)

    def to_chrome(self, path: str | os.PathLike[str]) -> None:
        """Write JSON for Perfetto, with matched messages as flows; compressed if it ends in .gz."""
        from .export.chrome import write_chrome

        write_chrome(self._job, self._tables, self._messages, path)

    @cached_property
    def events(self) -> pd.DataFrame:
        """A row for each event, sorted by time."""
        return events_frame(self._tables)

    @cached_property
    def messages(self) -> pd.DataFrame:
        """A row for each point-to-point message. Its receive time is null if no receive matches."""
        return frames.messages_frame(self._job, self._messages)

    @cached_property
    def collectives(self) -> pd.DataFrame:
        """A row for each rank's part in each collective."""
        return frames.collectives_frame(self._tables)

    @cached_property
    def collective_shares(self) -> pd.DataFrame:
        """What each rank sent to each peer, in the collectives whose records say so."""
        return frames.shares_frame(self._tables)

    @cached_property
    def communicators(self) -> pd.DataFrame:
        """A row for each member of each communicator."""
        return frames.communicators_frame(self._job)

    @cached_property
    def processes(self) -> pd.DataFrame:
        """A row for each rank of the world: its host, and its devices and coordinates if known."""
        return frames.processes_frame(self._job)

    @cached_property
    def threads(self) -> pd.DataFrame:
        """A row for each thread and GPU stream that was read."""
        return frames.threads_frame(self._tables)

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """A row for each kind of thing that was dropped, guessed or missing."""
        return diagnostics_frame(self._tables.diagnostics)

    @property
    def has_times(self) -> bool:
        """False for a format that only counts traffic, such as Open MPI's counters."""
        return self._job.has_times

    @cached_property
    def span(self) -> tuple[int, int]:
        """The times of the first and the last event, in nanoseconds."""
        return volume.time_span(self._job, self._tables)

    @property
    def matched_share(self) -> float:
        """The share of sends whose receive is known."""
        return matching.matched_share(self._messages)

    def arguments(self, *names: str) -> pd.DataFrame:
        """Return the named arguments of a Chrome trace's events, or all, indexed like `events`."""
        from .analysis.arguments import arguments_frame

        return arguments_frame(self._tables, names)

    def filter(
        self,
        *,
        processes: Processes = None,
        start: Time | None = None,
        end: Time | None = None,
        region: str | Iterable[str] | None = None,
        communicator: int | str | Iterable[int | str] | None = None,
    ) -> "Trace":
        """Return the part of the trace that meets every condition given.

        That is what `processes` recorded from `start` up to but not including `end`, inside a
        `region` of that name, and on `communicator`. Times are text such as "130 ms", or
        nanoseconds. A message goes with its send, and a collective with its start.
        """
        matched = replace(self._tables, sends=self._messages)
        processes = repeatable(processes)
        region, communicator = (it if it is None else listed(it) for it in (region, communicator))
        conditions = processes, start, end, region, communicator
        job = replace(self._job, selection=filtering.described(self._job, *conditions))
        choice = filtering.chosen(self._job, matched, *conditions)
        return Trace(job, filtering.filtered(matched, choice), (self._timing, choice))

    def traffic(
        self,
        kind: Kind = "all",
        algorithms: Algorithms = None,
        *,
        by: str | Iterable[str] = (),
        bins: Bins = 50,
    ) -> Traffic:
        """Return who sent how much to whom, split `by` "communicator", "algorithm" or "time"."""
        return self._traffic(kind, algorithms, by, bins, None)

    def overlay(
        self,
        on: Where = None,
        kind: Kind = "all",
        algorithms: Algorithms = None,
        *,
        by: str | Iterable[str] = ("communicator", "algorithm"),
        bins: Bins = 50,
    ) -> Overlay:
        """Route the traffic over a topology or a placement, whose hosts shape NCCL's rings.

        The "algorithm" label is always kept, so that every part knows its modelled share.
        """
        by = dict.fromkeys([*listed(by), "algorithm"])
        return Overlay(self._traffic(kind, algorithms, by, bins, on), on)

    def comm_matrix(
        self, output: Output = "size", kind: Kind = "all", algorithms: Algorithms = None
    ) -> Array:
        """Return the int64 matrix of traffic, indexed [sender, receiver]."""
        return self.traffic(kind, algorithms).matrix(output)

    def comm_summary(
        self, output: Output = "size", kind: Kind = "all", algorithms: Algorithms = None
    ) -> pd.DataFrame:
        """Return what each process Sent and Received. Its `attrs` state the modelled share."""
        return self.traffic(kind, algorithms).summary(output)

    comm_by_process = comm_summary

    def io_summary(
        self, by: "Grouping" = "host", kind: Kind = "all", algorithms: Algorithms = None
    ) -> pd.DataFrame:
        """Return the bytes into, out of and inside each host, stage or group of ranks."""
        if isinstance(by, str) and by.lower() == "stage":
            by = stages_of(self.communicators)
        return self.traffic(kind, algorithms).io_summary(by)

    def collective_summary(self) -> pd.DataFrame:
        """Return the calls, bytes, time and bandwidths of each operation on each communicator."""
        return collectives.collective_summary(self._job, self._tables)

    def comm_over_time(
        self,
        output: Output = "size",
        message_type: MessageType = "send",
        bins: Bins = 50,
        kind: Kind = "all",
        algorithms: Algorithms = None,
    ) -> Histogram:
        """Return the traffic in each of `bins` equal spans of time, or between given edges in ns.

        A collective is spread evenly over its duration. With `message_type="receive"`, a message
        counts when it was received, so only matched ones count: the result has their
        `matched_share`, and a warning says if that is not all.
        """
        messages = self._messages if message_type == "receive" else self._tables.sends
        return volume.comm_over_time(
            messages, self._job, self._tables, output, message_type, bins, kind, algorithms
        )

    def message_histogram(self, bins: Bins | None = 20) -> Histogram:
        """Count the recorded messages by size. `bins=None` makes a bin for each power of two."""
        return volume.size_histogram(self._job, self._tables, bins)

    def plot_comm_matrix(
        self,
        output: Output = "size",
        kind: Kind = "all",
        algorithms: Algorithms = None,
        *,
        scale: Scale = "linear",
        cmap: "str | Colormap | None" = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw `comm_matrix`, in blocks of ranks if there are too many to see."""
        return self.traffic(kind, algorithms).plot_matrix(output, scale=scale, cmap=cmap, ax=ax)

    def plot_comm_summary(
        self,
        output: Output = "size",
        kind: Kind = "all",
        algorithms: Algorithms = None,
        *,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw `comm_summary`."""
        return self.traffic(kind, algorithms).plot_summary(output, ax)

    def plot_comm_over_time(
        self,
        output: Output = "size",
        message_type: MessageType = "send",
        bins: Bins = 50,
        kind: Kind = "all",
        algorithms: Algorithms = None,
        *,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw `comm_over_time`."""
        from .plot.charts import plot_over_time

        histogram = self.comm_over_time(output, message_type, bins, kind, algorithms)
        return plot_over_time(histogram, output, message_type, ax)

    def plot_message_histogram(
        self, bins: Bins | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw `message_histogram`, by powers of two unless `bins` is given."""
        from .plot.charts import plot_sizes

        return plot_sizes(self.message_histogram(bins), ax)

    def report(self, path: str | os.PathLike[str], on: Where = None, **options: Any) -> None:
        """Write one HTML page that opens offline, for the topology or placement that it ran `on`.

        `options`, such as `kind`, `algorithms` and `title`, go to `pipit_mesh.report.write_report`.
        """
        from .report import write_report

        write_report(self, path, on, **options)

    def __repr__(self) -> str:
        if not self.has_times:
            return f"<Trace without times: {self.traffic().describe()}>"
        first, last = self.span
        return (
            f"<Trace of {counted(self._job.size, 'rank')} over {format_time(last - first)}:"
            f" {counted(self._tables.events.num_rows, 'event')},"
            f" {counted(self._tables.sends.num_rows, 'message')}>"
        )

    def _repr_html_(self) -> str:
        # Only what is at hand: showing a trace must not sort, match or model anything.
        job, tables = self._job, self._tables
        facts: dict[str, object] = {"Source": job.source, "Ranks": f"{job.size:,}"}
        if job.selection:
            facts["Part"] = job.selection
        if job.has_times:
            sent = format_bytes(column(tables.sends, "Bytes").sum())
            facts["Time"] = format_time(self.span[1] - self.span[0])
            facts["Events"] = f"{len(tables.events):,} on {counted(len(tables.threads), 'thread')}"
            facts["Messages"] = f"{len(tables.sends):,} with {sent}"
            facts["Parts in collectives"] = f"{len(tables.collectives):,}"
        else:
            facts["Traffic"] = self.traffic().describe()
        return summary_html("Trace", facts, self.diagnostics if tables.diagnostics else None)

    def _traffic(
        self,
        kind: Kind,
        algorithms: Algorithms,
        by: str | Iterable[str],
        bins: Bins,
        on: Where,
    ) -> Traffic:
        by = listed(by)
        edges = edges_for(bins, *self.span) if "time" in by else None
        servers = servers_on(on, self._job)
        return traffic_of(self._job, [self._tables], kind, algorithms, by, edges, servers)

    @cached_property
    def _messages(self) -> pa.Table:
        return matching.with_receive_times(self._tables, lambda: self._timing.matches)
