"""What the commands about time share."""

from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Option

from pipit_mesh_readers.errors import UsageError

from ..text import counted, printable
from ..units import format_time
from . import printing

TopOption = Annotated[int, Option(min=1, metavar="N", help="List this many rows.")]
PictureOption = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="Draw it instead, in a .png, .pdf or .svg."),
]
StartOption = Annotated[
    str | None, Option(metavar="TIME", help="Leave out what came before this, such as 130ms or 2s.")
]
EndOption = Annotated[str | None, Option(metavar="TIME", help="Leave out what came from then on.")]

_LONGEST_NAME = 48


def check_one_output(picture: Path | None, as_json: bool, as_csv: bool) -> None:
    """Refuse more than one of -o, --json and --csv."""
    if bool(picture) + as_json + as_csv > 1:
        raise UsageError("choose one of -o, --json and --csv")


def print_top(rows: pd.DataFrame, top: int) -> None:
    """Print the first rows for people, and say how many more there are."""
    names = {it: it.removesuffix(" (ns)") for it in rows.columns}
    formats = {names[it]: _format_of(it, rows[it].dtype.kind) for it in rows.columns}
    printing.print_table(rows.head(top).rename(columns=names), formats)
    if len(rows) > top:
        print(f"and {counted(len(rows) - top, 'more row')}: raise --top, or use --csv")


def _format_of(name: str, kind: str) -> printing.Formatter:
    if name.endswith(".imbalance"):
        return "{:.2f}×".format
    if name.endswith("Share"):
        return "{:.1%}".format
    if name.endswith("(ns)") or name.startswith(("time.", "Idle Time")):
        return lambda value: format_time(value) if value else "0"
    if kind in "if" and name not in ("Process", "Waits For"):
        return lambda value: f"{value:,.1f}".removesuffix(".0")
    if name == "Longest":
        return printable
    return lambda text: (
        printable(str(text)[:_LONGEST_NAME]) + "…" * (len(str(text)) > _LONGEST_NAME)
    )
