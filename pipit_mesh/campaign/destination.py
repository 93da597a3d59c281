"""The file that a batch's table goes to."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pipit_mesh_readers.errors import TraceError, UsageError
from pipit_mesh_readers.footprint import files_behind

from ..output import check_target, replacing, write_csv
from .rows import ERROR, TRACE


def check_output(output: Path, traces: Iterable[list[str]], other_inputs: list[Path]) -> None:
    """Refuse an output that cannot be written, or that would take the place of an input."""
    check_target(output, ".csv", ".parquet")
    if not output.exists() or _is_earlier_table(output):  # which a glob may well match
        return
    if any(map(output.samefile, other_inputs)):
        raise UsageError(f"{output} describes the network or the placement. Choose another name.")
    for path in (path for paths in traces for path in paths):
        with suppress(TraceError, OSError):  # which becomes that trace's row
            if any(map(output.samefile, files_behind(path))):
                raise UsageError(
                    f"{output} is one of the traces, or lies in one. Choose another name."
                )


def write_table(table: pd.DataFrame, output: Path) -> None:
    """Write CSV or Parquet, as the name says."""
    with replacing(output) as draft:
        if _is_csv(output):
            write_csv(table, draft)
        else:
            with draft.open("wb") as file:
                table.to_parquet(file, index=False)


def _is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv"


def _is_earlier_table(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            names = (
                list(pd.read_csv(file, nrows=0)) if _is_csv(path) else pq.read_schema(file).names
            )
    except (OSError, ValueError, pa.ArrowException):
        return False
    return [*names[:1], *names[-1:]] == [TRACE, ERROR]
