"""Skipping the Python of a call in which only our own code runs, although the user's code runs between calls."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from types import FrameType, ModuleType
from typing import Any

from ...graph import run_recorder
from ...hooks.modes import current, is_observed, no_grad
from ...purity import MaybeImpure, PurityCheck, Reach, is_checking_purity
from ...purity.allowed import home, is_library, is_trusted
from ...purity.reach import ANY_NAME
from ...signals import postponed_signals
from ...tensor import Tensor
from .. import costs
from ..lazy.evaluator import LazyEvaluator, _threads
from ..runtime.binding import Binding


class _TrustedOnly(PurityCheck):
    """Stops a run before any of the user's code begins, and notes the functions that could be patched later."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, strict=True)
        self.named: dict[tuple[int, str], tuple[Any, str]] = {}  # a namespace, and a name in it
        self._layers: set[Any] = set()

    def called(self, frame: Any, module: str) -> None:
        code, space = frame.f_code, frame.f_globals
        if not (is_trusted(module) or is_library(module)):
            raise MaybeImpure
        if is_trusted(module) and not module.startswith("minigrad"):
            if code not in self._layers:
                self._layers.add(code)
                used = [space.get(name) for name in code.co_names]
                for where in space, *(vars(x) for x in used if isinstance(x, ModuleType)):
                    self._note(where, code.co_names)
        elif frame.f_back.f_code in self._layers:
            self._note(_TENSOR_METHODS, [name for name, x in _TENSOR_METHODS.items() if _runs(x, frame)])
        super().called(frame, module)

    def _note(self, space: Any, names: Any) -> None:
        self.named |= {(id(space), name): (space, name) for name in names if name in space}


_TENSOR_METHODS = vars(Tensor)


def _runs(method: Any, frame: FrameType) -> bool:
    return getattr(method, "__code__", None) is frame.f_code


class TrustedTraces:
    """Machine code for `model(x)` without gradients, where the model runs none of the user's code and changes nothing.

    Such a call depends only on the model's attributes, their classes and the functions that those name, so guards on
    these see every change. Weights are read at each call. Nothing here refers to the model, which may own this object.
    """

    def __init__(self) -> None:
        self._traces: dict[Hashable, tuple[Reach, Binding]] = {}
        self._lock, self._evaluator = threading.RLock(), LazyEvaluator(awake=True)

    def is_allowed(self) -> bool:
        """Not where ops are observed, or where NumPy was asked for, by `eagerly` or to raise its errors."""
        return (
            bool(_threads.evaluator) and self._evaluator._may_be_lazy() and not (is_observed() or is_checking_purity())
        )

    @staticmethod
    def guards(model: Any) -> Reach:
        """Guards on the model as it is now. Take them before switching its mode for `add`."""
        reach = Reach(lambda *_: None)
        reach.add([("", "", vars(model)), ("", "", type(model))], frozenset([ANY_NAME]))
        classes = {base for x in reach.seen.values() if isinstance(x, type) for base in x.__mro__}
        for kind in classes:
            if is_trusted(home(kind)):
                reach.watch_items(kind.__name__, vars(kind).values())
        reach.seal()
        return reach

    def add(self, key: Hashable, model: Any, x: Any, guards: Reach) -> bool:
        """Trace and compile, if the model gives one tensor with a row for each row of `x`. Returns whether it did.

        With a tuple of arrays for `x`, `model` is any method of the model that takes them and gives tensors.
        """
        # Nobody asked for machine code, so any fault is left for the plain call to report.
        with suppress(MaybeImpure, Exception), postponed_signals(), no_grad():
            check = _TrustedOnly(model)
            recording = check.run(run_recorder, model, x if type(x) is tuple else (x,), True)
            graph, reach = recording.graph, vars(check).pop("reach")  # a cycle would keep the model's memory in use
            if check.blind or check.effects or check.unseen or reach.changes() or graph.updates:
                return False
            if type(x) is not tuple and graph.ops[graph.results[recording.returned.position]].shape[:1] != x.shape[:1]:
                return False
            for space, name in check.named.values():
                guards.watch(name, partial(space.get, name))
            kept = [*self._traces.items()][1 - costs.MAX_TRACES :]
            self._traces = dict([*kept, ((key, current.mode.precision), (guards, Binding(recording)))])
            return True
        return False

    def run(self, key: Hashable, x: Any) -> Any:
        """The output for an array like the traced one. None means that the Python must run."""
        key = key, current.mode.precision
        if (found := self._traces.get(key)) is None or not self.is_allowed():
            return None
        guards, binding = found
        with self._lock:
            if not (guards.holds() and binding.connect()):
                self._traces.pop(key, None)
                return None
            try:
                return binding.call([*x]) if type(x) is tuple else binding.call([x]).node.value  # a new array
            except IndexError:  # a layer explains a bad index better
                return None
