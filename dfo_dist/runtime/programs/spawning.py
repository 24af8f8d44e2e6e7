"""Giving an evaluation's mark and variables to the processes that it starts, and to nobody else's.

A child inherits them from its whole parent process. That serves only an evaluation that has the process to itself.
Beside other threads, Python's own ways of starting a program are wrapped, and add them for the evaluation's thread
alone. What is started in any other way, or by any other thread, gets nothing, and so is never killed.
"""

import contextlib
import functools
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from dfo_dist.methods.threads import objective_waits
from dfo_dist.runtime.programs.watchdog import VARIABLE, mark_process, marking, set_mark

Changes = Mapping[str, str | None]  # to environment variables; None removes one

ARGUMENTS_BEFORE_ENV = 10  # of Popen

_passed_on: ContextVar[Changes | None] = ContextVar("passed on", default=None)


@contextlib.contextmanager
def claiming(mark: int, changes: Changes, whole_process: bool) -> Iterator[None]:
    """Give `mark` and `changes` to what this thread starts meanwhile, or to all that the process starts."""
    _wrap_spawning()
    with contextlib.ExitStack() as undo:
        undo.callback(_passed_on.reset, _passed_on.set({**changes, VARIABLE: str(mark)}))
        if whole_process:
            undo.enter_context(marking(mark))
            undo.enter_context(changed_environment(changes))
        yield


@contextlib.contextmanager
def changed_environment(changes: Changes) -> Iterator[None]:
    earlier = {name: os.environ.get(name) for name in changes}
    try:
        _change(os.environ, changes)
        yield
    finally:
        _change(os.environ, earlier)


def _change(environment: Any, changes: Changes) -> None:
    for name, value in changes.items():
        if value is None:
            environment.pop(name, None)
        else:
            environment[name] = value


@functools.cache
def _wrap_spawning() -> None:
    """Once and for good. Outside `claiming`, the wrappers only pass their arguments on."""
    for owner, name, wrapper in (
        (subprocess.Popen, "__init__", _popen),
        (subprocess.Popen, "wait", _waiting),
        (subprocess.Popen, "communicate", _waiting),
        (os, "system", _system),
    ):
        setattr(owner, name, _wrapped(getattr(owner, name), wrapper))
    os.system.__module__ = "os"  # where pickle will find it
    os.register_at_fork(after_in_child=_after_fork)


def _wrapped(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        return function(*args, **options) if _passed_on.get() is None else wrapper(function, *args, **options)

    return call


def _popen(start: Callable[..., None], process: subprocess.Popen[Any], /, *args: Any, **options: Any) -> None:
    """A variable to which the caller has given a value of its own keeps it."""
    if len(args) > ARGUMENTS_BEFORE_ENV:
        return start(process, *args, **options)
    given = os.environ if options.get("env") is None else options["env"]
    environment, changes = {os.fsdecode(name): value for name, value in given.items()}, _passed_on.get() or {}
    _change(environment, {k: v for k, v in changes.items() if environment.get(k) in (None, os.environ.get(k))})
    start(process, *args, **options | {"env": environment})
    mark_process(process.pid, int(environment[VARIABLE]))


def _waiting(wait: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    with objective_waits():
        return wait(*args, **options)


def _system(system: Callable[[str], int], /, command: Any) -> int:
    settings = (
        f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
        for name, value in (_passed_on.get() or {}).items()
        if name.isidentifier()
    )
    return _waiting(system, "; ".join([*settings, os.fsdecode(command)]))


def _after_fork() -> None:
    if (changes := _passed_on.get()) is not None:
        _change(os.environ, changes)
        set_mark(int(os.environ[VARIABLE]))
