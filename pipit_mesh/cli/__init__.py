"""The `pipit-mesh` command."""

import gc
import os
import signal
import sys
import threading

_INTERRUPTED = 130


def main() -> None:
    """Run the command that `sys.argv` names. Ctrl-C ends it quietly at any time."""
    heed, hook = signal.getsignal(signal.SIGINT), sys.unraisablehook
    if heed is signal.default_int_handler:  # until the imports are done, there is nothing to undo
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Most of a short run is imports, whose objects the collector would search again and again.
    gc.set_threshold(200_000)
    from .app import run

    gc.freeze()
    try:
        sys.unraisablehook = _repeat_interruption
        signal.signal(signal.SIGINT, heed)
        run()
    except BaseException as ending:
        if getattr(ending, "code", None) == _INTERRUPTED or _is_interruption(ending):
            sys.stderr.flush()
            os._exit(_INTERRUPTED)  # without waiting for a thread that is compiling
        raise
    finally:
        sys.unraisablehook = hook
        gc.freeze()


def _repeat_interruption(lost: "sys.UnraisableHookArgs") -> None:
    """In a finaliser or a callback from C, Python would print Ctrl-C's traceback and go on."""
    if isinstance(lost.exc_value, KeyboardInterrupt):
        threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(lost)


def _is_interruption(error: BaseException | None) -> bool:
    """A library that is being imported or compiled may wrap it in an error of its own."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None
