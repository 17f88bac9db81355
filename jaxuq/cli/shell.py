"""What every command shares: absl flags from a dataclass, one-line errors, a compile cache."""

import atexit
import contextlib
import dataclasses
import gc
import importlib
import os
import signal
import sys
import threading
import types
import typing
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from absl import flags

from jaxuq.errors import DataWarning

T = TypeVar("T")
_CACHE_BYTES = 256 << 20
_DEFINE: dict[type, Any] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}


def flag(default: Any, text: str, *, repeats: bool = False) -> Any:
    """A dataclass field that is also a flag with this help; `...` makes it required."""
    default = dataclasses.MISSING if default is ... else default
    return dataclasses.field(default=default, metadata={"help": text, "repeats": repeats})


def parse(
    config: type[T], argv: Sequence[str], usage: str, *, logging: bool = False, more_help: str = ""
) -> T:
    """Fills a dataclass: fields made by `flag` from flags, and the others from arguments.

    The flags live in their own set, so nothing is defined in a program that imports jaxuq. With
    `logging` they include absl's own, such as --verbosity. --helpfull adds `more_help`.
    """
    values, places, fields = flags.FlagValues(), [], dataclasses.fields(config)  # type: ignore[arg-type]
    for field in fields:
        if "help" not in field.metadata:
            places.append(field.name)
            continue
        kind = (
            typing.get_args(field.type)[0]
            if isinstance(field.type, types.UnionType)
            else field.type
        )
        default = None if field.default is dataclasses.MISSING else field.default
        define = _DEFINE.get(kind, flags.DEFINE_list)  # type: ignore[arg-type]
        define = flags.DEFINE_multi_string if field.metadata["repeats"] else define
        default = list(default) if isinstance(default, tuple) else default
        define(field.name, default, field.metadata["help"], flag_values=values, module_name="flags")
    own = list(values)
    if logging:
        importlib.import_module("absl.logging")
        for each in dict.fromkeys(flags.FLAGS.get_flags_for_module("absl.logging")):
            values[each.name] = each
    if {"--help", "-h", "--helpshort", "--helpfull"} & set(argv):
        print(f"usage: {usage}\n\n{config.__doc__}\n{values.module_help('flags')}")
        print("  --flagfile: a file of further flags, one to a line.")
        if "--helpfull" in argv and logging:
            print(f"{flags.FLAGS.module_help('absl.logging')}\n\n{more_help}")
        raise SystemExit(0)
    values.set_gnu_getopt(True)
    given = values(["", *argv])[1:]
    optional = sum(f.name in places and f.default is None for f in fields)
    if not len(places) - optional <= len(given) <= len(places):
        raise ValueError(f"expected {usage}; got the arguments {given}")
    found = {name: values[name].value for name in own}
    for field in fields:
        if field.default is dataclasses.MISSING and found.get(field.name, True) in (None, "", []):
            raise ValueError(f"--{field.name} is required: {usage}")
    found = {name: tuple(v) if isinstance(v, list) else v for name, v in found.items()}
    return config(**found, **dict(zip(places, given, strict=False)))


@contextlib.contextmanager
def one_line_errors(program: str) -> Iterator[None]:
    """Prints notes on data, and a user's mistake, as single lines on standard error."""
    told: set[str] = set()

    def show(message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
        # Blocks of one table repeat a note on a column, each with a row of its own.
        topic = str(message).split(", line")[0].split(", row")[0] if category is DataWarning else ""
        if not topic or topic not in told:
            print(f"note: {message}", file=sys.stderr)
        told.add(topic)

    try:
        with stopping_promptly(), warnings.catch_warnings():
            warnings.simplefilter("always", DataWarning)
            warnings.showwarning = show
            yield
            sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`; Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except (ValueError, OSError, MemoryError, flags.Error) as error:
        name = getattr(error, "filename", None)
        text = (
            f"{name}: {getattr(error, 'strerror', '')}" if name else str(error) or "out of memory"
        )
        raise SystemExit(f"{program}: error: {' '.join(text.splitlines())}") from None


@contextlib.contextmanager
def stopping_promptly() -> Iterator[None]:
    """Ends the process at Ctrl-C or SIGTERM, as soon as unfinished files have been removed."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    signals = [s for s in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(s) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, interrupt) for number in signals if is_main}
    try:
        yield
    finally:
        if received:  # A plain exit would wait for threads that are still compiling.
            sys.stderr.flush()
            os._exit(128 + received[0])
        for number, handler in earlier.items():
            signal.signal(number, handler)


def collect_rarely() -> None:
    """Imports and tracing make many lasting objects; scanning them is a fifth of a short run."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def keep_compiled_programs() -> None:
    """Turns on JAX's compilation cache, bounded, in the user's own cache folder."""
    import jax
    import platformdirs

    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = platformdirs.user_cache_path("jaxuq") / "compiled"
    with contextlib.suppress(OSError):  # Without a folder, commands only start more slowly.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
