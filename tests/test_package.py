import ast
import io
import os
import re
import signal
import subprocess
import sys
import threading
import time
from importlib.util import resolve_name

import pytest

import pipit_mesh as pm
from pipit_mesh import progress
from pipit_mesh_readers.otf2 import decode
from pipit_mesh_readers.parallel import cores, in_parallel

from .conftest import EXCHANGE, ROOT

# Each may import only those before it.
LAYERS = [
    *("text", "units", "options", "notebook", "output", "progress", "workers", "traffic"),
    *("topology", "placement", "plot.look", "overlay", "analysis", "plot", "reading"),
    *("trace_time", "trace", "plan", "terminal", "export", "report", "campaign", "cli"),
    *("api", "__init__", "__main__"),
]
# But a public method, such as `Overlay.plot`, may import the layer that it forwards to.
FACADES = {
    "traffic.traffic": {"overlay", "plot"},
    "traffic.comparison": {"plot"},
    "placement.placement": {"terminal"},
    "overlay.overlay": {"plot"},
    "overlay.comparison": {"plot"},
    "overlay.counters": {"plot"},
    "analysis.call_tree": {"plot"},
    "analysis.waits": {"plot"},
    "trace": {"export", "report"},
}


def python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True, **options
    )


def test_importing_loads_nothing_heavy():
    loaded = python("from pipit_mesh import *; import sys; print(*sys.modules)").stdout.split()
    assert not {"numba", "matplotlib", "scipy", "otf2", "_otf2", "rich", "dask", "jinja2"} & set(
        loaded
    )


def test_ctrl_c_during_the_commands_imports_is_quiet():
    code = """if True:
        import runpy, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.addaudithook(lambda _, of: of[:1] == ("numpy",) and signal.raise_signal(2))
        runpy.run_module("pipit_mesh")
    """
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert (ended.returncode, ended.stderr) == (-signal.SIGINT, b"")


def test_the_readers_import_nothing_above_them():
    for file in (ROOT / "readers").rglob("*.py"):
        assert not re.search(r"(import|from) (pipit_mesh|pandas|matplotlib)\b", file.read_text()), (
            file
        )


def imports_in(node, package, is_deferred=False):
    """Yield each name of ours that running code imports, and whether it does so in a function."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        names = [it.name for it in node.names]
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{it}" for it in names]
        yield from ((it, is_deferred) for it in names if it.partition(".")[0] == "pipit_mesh")
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports_in(child, package, is_deferred or isinstance(node, ast.FunctionDef))


def layer_of(name):
    inside = name.removeprefix("pipit_mesh.") + "."
    layers = [it for it in LAYERS if inside.startswith(f"{it}.")]
    assert layers, f"give {name} a place in LAYERS"
    return max(layers, key=len)


def test_imports_point_one_way():
    upward = {}
    for file in (ROOT / "pipit_mesh").rglob("*.py"):
        own = ".".join(file.relative_to(ROOT).with_suffix("").parts)
        for name, is_deferred in imports_in(ast.parse(file.read_text()), own.rpartition(".")[0]):
            if LAYERS.index(layer_of(name)) > LAYERS.index(layer_of(own)):
                assert is_deferred, f"{own} imports {name}, which is above it"
                upward.setdefault(own.removeprefix("pipit_mesh."), set()).add(layer_of(name))
    assert upward == FACADES


def test_only_the_first_run_compiles_even_from_a_read_only_folder(tmp_path):
    (tmp_path / "pipit_mesh_probe.py").write_text(
        "from pipit_mesh_readers.jit import compiled\n@compiled\ndef double(x): return 2 * x\n"
    )
    (tmp_path / "__pycache__").touch()  # stops root too, unlike permissions
    environment = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)
    code = "from pipit_mesh_probe import double; print(double(21))"
    first, second = (python(code, cwd=tmp_path, env=environment) for _ in range(2))
    assert (first.stdout, second.stdout, second.stderr) == ("42\n", "42\n", "")
    assert "compiling" in first.stderr


def test_a_full_disk_costs_only_the_cache_of_compiled_code(tmp_path):
    (tmp_path / "probe.py").write_text(
        "from pipit_mesh_readers.jit import c_function, compiled\n"
        "@compiled\ndef double(x): return 2 * x\n"
        "def negate(x): return -x\n"
        "print(double(21), c_function(negate, 'i8(i8)').ctypes(1))\n"
    )
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))"
    ended = python(
        f"{full}; import probe", cwd=tmp_path, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    )
    assert ended.stdout == "42 -1\n" and "NUMBA_CACHE_DIR" in ended.stderr


def test_ctrl_c_ends_a_read_and_stops_its_threads(monkeypatch):
    stopped = threading.Event()

    def endless(*arguments):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while not arguments[-1][0]:
            time.sleep(0.01)
        stopped.set()

    monkeypatch.setattr(decode, "_read_locations", endless)
    with pytest.raises(KeyboardInterrupt):
        pm.Trace.from_otf2(EXCHANGE)
    assert stopped.wait(30)


def test_work_runs_only_a_little_ahead_of_its_consumer():
    started = []
    for done in in_parallel(lambda item: started.append(item) or item, range(1000)):
        assert len(started) <= done + cores() + 2


def test_the_progress_bar_shows_on_a_terminal(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "_SECONDS_BEFORE_SHOWING", 0)
    with progress.progress_bar("Reading [bold]") as advance:
        advance(0.5)
        time.sleep(0.3)
    assert "Reading [bold]" in terminal.getvalue() and "50%" in terminal.getvalue()
