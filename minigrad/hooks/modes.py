"""Thread-local modes, such as `no_grad`, that change what an op does besides computing."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from contextlib import ContextDecorator
from typing import Any, TypeVar, cast

from ..autograd import Node, ancestors
from .observer import Hooks, LazyBackend, Observer, TraceError

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])
Scope = tuple[Any, "Scope | None"]  # a label and the enclosing scope; each call makes a distinct tuple


class Mode:
    __slots__ = ("grad", "observer", "precision", "scope", "variables")

    def __init__(self) -> None:
        self.grad = True  # do results remember how they were made?
        self.variables: tuple[Node, ...] = ()  # the nodes that a running mg.grad or jacobian differentiates by
        self.observer: Hooks | None = None
        self.scope: Scope | None = None
        self.precision = "float32"  # to which compiled products may round their operands


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


current = _PerThread()


class Switch(ContextDecorator):
    """Sets one switch for a `with` block or a decorated function."""

    def __init__(self, switch: str, value: Any) -> None:
        self.switch, self.value = switch, value
        self.earlier: list[Any] = []

    def _recreate_cm(self) -> Switch:
        return type(self)(self.switch, self.value)  # a decorated function may run in several threads

    def __call__(self, function: Any) -> Any:
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise TypeError("A generator's body runs after its call has ended. Use a `with` block around each result.")
        return super().__call__(function)

    def __enter__(self) -> None:
        self.earlier.append(getattr(current.mode, self.switch))
        setattr(current.mode, self.switch, self.value)

    def __exit__(self, *error: object) -> None:
        setattr(current.mode, self.switch, self.earlier.pop())


def no_grad() -> Switch:
    """Inside this block or decorated function, ops build no graph and parameters may be assigned to."""
    return Switch("grad", False)


def enable_grad() -> Switch:
    """Build graphs again inside `no_grad`."""
    return Switch("grad", True)


class _Precision(Switch):
    """A program has one precision, so none may span a change of it."""

    def __enter__(self) -> None:
        self._end_program(self.value)
        super().__enter__()

    def __exit__(self, *error: object) -> None:
        try:
            self._end_program(self.earlier[-1])
        finally:
            super().__exit__()

    def _end_program(self, precision: str) -> None:
        if precision == current.mode.precision:
            return
        if is_tracing():
            raise TraceError("A traced function cannot change the precision. Put mg.matmul_precision around its call.")
        if isinstance(observer := current.mode.observer, LazyBackend):
            observer.materialize(None)


def matmul_precision(precision: str | None) -> Switch:
    """Inside this block or decorated function, large compiled float32 products may round their operands to "bfloat16".

    Their sums stay float32. "float32" is the default, and None keeps the present precision.
    """
    if precision not in (None, "float32", "bfloat16"):
        raise ValueError(f'precision must be "float32" or "bfloat16", not {precision!r}.')
    return _Precision("precision", precision or current.mode.precision)


def is_tracing() -> bool:
    """Is a function being traced? Then no tensor's value may be read."""
    observer = current.mode.observer
    return observer is not None and observer.traces


def is_observed() -> bool:
    """Must every op pass an observer? Then compiled functions run in Python."""
    return isinstance(current.mode.observer, Observer)


def scoped(label: Any, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Call `function`, marking the ops that it runs as one group for drawings."""
    mode = current.mode
    outer = mode.scope
    mode.scope = (label, outer)
    try:
        if (observer := mode.observer) is not None and observer.traces:
            return observer.call(label, function, args, kwargs)
        return function(*args, **kwargs)
    finally:
        mode.scope = outer


def composite(function: Function) -> Function:
    """Decorates a function of several ops, so that drawings show them as one group."""

    @functools.wraps(function)
    def grouped(*args: Any, **kwargs: Any) -> Any:
        return scoped(function.__name__, function, *args, **kwargs)

    return cast(Function, grouped)


def refuse_detaching(node: Node) -> None:
    """Raise if `node`, which is about to lose its graph, depends on an argument that is being differentiated."""
    variables = current.mode.variables
    if variables and not set(variables).isdisjoint(ancestors(node)):
        raise TypeError(
            "Storing this value in another tensor cuts it from the argument that is being differentiated, whose "
            "gradient would be zero. Compute with the value itself, or .detach() it if it is meant as a constant. For "
            "a model's own parameters, call loss.backward()."
        )
