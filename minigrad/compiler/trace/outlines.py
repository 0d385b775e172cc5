"""A quick trace, which tells whether a call of a model would do what an earlier one did.

An *outline* is a graph in which each call of a guarded layer that ran only our own code is one op. So to record one,
only the user's own Python has to run.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from ...autograd import Node
from ...graph import Recorder, Recording, run_recorder
from ...hooks.modes import current, is_tracing
from ...purity import PLAIN, MaybeImpure, PurityCheck, Reach, plain_key
from ...purity.allowed import home, is_library, is_trusted
from ...tensor import Tensor, wrap
from ...transforms.pytrees import leaves_of, map_leaves

_TENSOR_METHODS = vars(Tensor)


class ModelCheck(PurityCheck):
    """Watches calls of a model, and notes our functions that could be patched later. It does not keep the model alive.

    If `trusted_only`, it stops a run before any of the user's code begins.
    """

    def __init__(self, model: Any, trusted_only: bool) -> None:
        super().__init__(strict=trusted_only, any_thread=True)  # a model that draws is never recorded
        self.reach.add_contents(model)
        self.trusted_only, self.user_calls, self._is_outlining = trusted_only, 0, False
        self.layer_results: dict[tuple[int, str], Any] = {}  # as zeros, by the layer and the kind of its arguments
        self._named: dict[tuple[int, str], tuple[Any, str]] = {}  # a namespace, and a name in it
        self._layers: dict[int, Any] = {}  # the code that those were noted for, by id, which is far quicker to hash

    def called(self, frame: Any, module: str) -> None:
        code, space = frame.f_code, frame.f_globals
        if self._is_outlining and is_trusted(module) and code is not is_tracing.__code__:
            self.ignored[id(code)] = code  # the whole trace has noted all that this could show
        elif not (is_trusted(module) or is_library(module)):
            self.user_calls += 1
            if self.trusted_only:
                raise MaybeImpure
        elif is_trusted(module) and not module.startswith("minigrad"):
            if id(code) not in self._layers:
                self._layers[id(code)] = code
                used = [space.get(name) for name in code.co_names]
                for where in space, *(vars(x) for x in used if isinstance(x, ModuleType)):
                    self._note(where, code.co_names)
        elif id(frame.f_back.f_code) in self._layers:
            self._note(_TENSOR_METHODS, [name for name, x in _TENSOR_METHODS.items() if _runs(x, frame)])
        super().called(frame, module)

    def _note(self, space: Any, names: Any) -> None:
        self._named |= {(id(space), name): (space, name) for name in names if name in space}

    def is_pure(self) -> bool:
        return not (self.blind or self.effects or self.unseen or self.reach.changes())

    def sealed(self, reach: Reach) -> Reach:
        """`reach`, with guards on our own classes in it and on the functions that were noted."""
        for kind in {base for x in reach.seen.values() if isinstance(x, type) for base in x.__mro__}:
            if is_trusted(home(kind)):
                reach.watch_items(kind.__name__, vars(kind).values())
        for space, name in self._named.values():
            reach.watch(name, partial(space.get, name))
        reach.seal()
        return reach

    def record(self, function: Callable[..., Any], args: tuple[Any, ...], outline: bool = False) -> Recording:
        """Raises `MaybeImpure` in place of any side effect."""
        self.strict, self.reach.suspect, self._is_outlining = True, self._judge, outline
        try:
            recording = self.run(run_recorder, function, args, True, partial(_LayerRecorder, self, outline))
        finally:
            self.reach.suspect = lambda *_: None  # a cycle with this check would keep the weights in use
        if not self.is_pure() or recording.graph.updates or recording.final_grads:
            raise MaybeImpure
        return recording

    def outline(self, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, ...]:
        """If two outlines are equal, and the guards hold, so are the whole traces."""
        recording = self.record(function, args, outline=True)
        constants = [x.tobytes() for at, x in recording.values.items() if at not in recording.holders]
        return recording.graph, constants, [*map(id, recording.holders.values())], recording.returned


def _runs(method: Any, frame: FrameType) -> bool:
    return getattr(method, "__code__", None) is frame.f_code


class _LayerRecorder(Recorder):
    """Notes the calls of layers in which none of the user's code ran. For an `outline`, it skips those."""

    def __init__(self, check: ModelCheck, outline: bool, sketch: bool) -> None:
        super().__init__(sketch)
        self.check, self.outline = check, outline

    def apply(self, *args: Any) -> Tensor:
        if not (self.outline or {*np.geterr().values()} <= {"warn", "ignore"}):
            raise MaybeImpure  # the model asks for errors, which only NumPy raises
        return super().apply(*args)

    def call(self, label: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        check = self.check
        if id(label) not in check.reach.seen or current.mode.grad:
            return function(*args, **kwargs)
        tensors: list[Any] = []
        key = id(label), repr(map_leaves(partial(_describe, tensors), (args, kwargs)))
        if not all(isinstance(x, Tensor) for x in tensors):
            return function(*args, **kwargs)
        if self.outline and key in check.layer_results:
            return map_leaves(partial(self._stand_in, key, tuple(map(self.lookup, tensors))), check.layer_results[key])
        calls, nodes, start = check.user_calls, [x.node for x in tensors], Node(None).serial
        returned = function(*args, **kwargs)
        results = leaves_of(returned)
        # Tensors can be assigned to, so it matters if a layer does that, or gives one that is also held elsewhere.
        are_new = all(isinstance(x, Tensor) and x.node.serial > start for x in results)
        is_simple = are_new and len({*map(id, results)}) == len(results) and nodes == [x.node for x in tensors]
        if is_simple and calls == check.user_calls and not self.outline:
            check.layer_results[key] = map_leaves(_zeros_like, returned)
        return returned

    def _stand_in(self, key: Any, inputs: tuple[int, ...], zeros: Any) -> Tensor | None:
        if zeros is None:
            return None
        self.traced[(node := Node(zeros)).serial] = self._add("layer", zeros, inputs, {"call": key})
        return wrap(node)


def _describe(objects: list[Any], x: Any) -> Any:
    if isinstance(x, PLAIN):
        return plain_key(x)
    objects.append(x)
    return isinstance(x, Tensor) and (x.shape, x.dtype.str)


def _zeros_like(x: Tensor | None) -> np.ndarray | None:
    return None if x is None else np.broadcast_to(x.dtype.type(0), x.shape)
