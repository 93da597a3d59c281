"""Write a folder of Parquet files, whole or not at all."""

import os
from pathlib import Path

from pipit_mesh_readers import parquet
from pipit_mesh_readers.errors import PipitMeshError
from pipit_mesh_readers.footprint import check_apart
from pipit_mesh_readers.tables import Job, Tables

from ..output import replacing_folder, writing


def write_parquet(job: Job, tables: Tables, path: str | os.PathLike[str]) -> None:
    """Write every table. Only an earlier set, or an empty folder, is replaced."""
    folder = Path(path)
    with writing(path):
        if folder.exists() and not (folder.is_dir() and parquet.is_replaceable(folder)):
            raise PipitMeshError(f"{path} exists and holds other data. Choose a new folder's name.")
    if job.selection:  # the whole may take its own place, but a part would lose the rest
        check_apart(path, job.paths)
    with replacing_folder(path) as draft:
        parquet.write(job, tables, draft)
