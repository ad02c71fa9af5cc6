"""The ``bayesglm`` command."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from functools import cache

from bayesglm.cli.arguments import parse
from bayesglm.cli.terminal import tell
from bayesglm.errors import BayesGLMError, BayesGLMWarning

__all__ = ["main"]

REFUSED, INTERRUPTED, PIPE_CLOSED = 2, 130, 141  # the last two as a shell reports SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on `argv`, by default the process's arguments, and return its exit status."""
    try:
        options = parse(argv)
        with warnings.catch_warnings():
            tell_once = cache(tell)  # the filter "once" forgets whenever a library changes the filters
            warnings.simplefilter("always", BayesGLMWarning)
            warnings.showwarning = lambda message, *where, **more: tell_once(f"warning: {message}")
            importlib.import_module(f"bayesglm.cli.{options.command}").run(options)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes standard output once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (BayesGLMError, UnicodeError) as error:
        tell(f"error: {error}")
    except OSError as error:
        tell(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error.strerror or error}")
    except MemoryError:
        tell("error: out of memory; ask for fewer draws, or give the data as a folder of Parquet files")
    else:
        return 0
    return REFUSED
