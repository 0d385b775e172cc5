"""`loop`: a loop that is one op in the graph, however many steps it takes. Its derivative is another loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import primitives as p
from ..autograd import Node, ancestors, backpropagate
from ..hooks import step_for
from ..hooks.masks import EVERYTHING, MASKED_RULES, makes_choice
from ..hooks.modes import Switch, current, enable_grad
from ..ops.assignment import store
from ..ops.creation import zeros, zeros_like
from ..ops.shapes import broadcast_to, stack
from ..tensor import NUMBERS, Tensor, apply, as_tensor, lift, wrap
from .bodies import Body, Traced, trace_body
from .carries import Numbers, first_carry, in_order_of, is_number_list, resolve_number_lists, same_structure
from .derivatives import leading_to, new_variable
from .pytrees import leaves_of, map_leaves, with_leaves
from .skipping import traced_or_plain

Tensors = list[Tensor]
LoopStep = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]


class Bundle(tuple[Any, ...]):
    """The results of an op that has several, or their gradients, where None stands for zeros."""

    shape, ndim, size, nbytes, dtype = (), 0, 1, 0, np.dtype(object)

    def __add__(self, other: Any) -> Bundle:
        return Bundle(b if a is None else a if b is None else a + b for a, b in zip(self, other, strict=True))


def _item_rule(wanted: list[bool], g: Any, out: Any, whole: Any, index: int) -> list[Bundle]:
    count = len(whole.node.like if isinstance(whole, Tensor) else whole)
    return [Bundle(g if i == index else None for i in range(count))]


def _run(*inputs: Any, body: Body, carries: int, rows: int, length: int, reverse: bool) -> Bundle:
    carry, sequences, captured = inputs[:carries], inputs[carries : carries + rows], inputs[carries + rows :]
    stacks = [np.empty((length, *y.shape), y.dtype) for y in body.samples[carries:]]
    for t in reversed(range(length)) if reverse else range(length):
        results = body([*carry, *[x[t] for x in sequences], *captured])
        carry = tuple(results[:carries])
        for stacked, y in zip(stacks, results[carries:], strict=True):
            stacked[t] = y
    return Bundle([*carry, *stacks])


def _masked_item_rule(mask: Any, wanted: list[bool], g: Any, out: Any, whole: Any, index: int) -> tuple[Any, Any]:
    return _item_rule(wanted, g, out, whole, index), [{index: mask}]


def _loop_rule(wanted: list[bool], g: Bundle, *values: Any, **params: Any) -> list[Any]:
    return _masked_loop_rule(EVERYTHING, wanted, g, *values, **params)[0]


def _masked_loop_rule(mask: Any, wanted: list[bool], g: Bundle, *values: Any, **params: Any) -> tuple[Any, Any]:
    """The inputs' gradients and masks. `mask` has those of the results: see hooks/masks.py."""
    masks = {} if mask is EVERYTHING else {i: x for i, x in mask.items() if x is not EVERYTHING}
    if isinstance(values[0], Tensor):
        return _loop_vjp(masks, wanted, g, *values, **params)
    with Switch("grad", False):
        g = Bundle(x if x is None else wrap(Node(x)) for x in g)
        tensors = _loop_vjp(masks, wanted, g, *[wrap(Node(x)) for x in values], **params)
    return map_leaves(lambda x: x.node.value if isinstance(x, Tensor) else x, tensors)


def _loop_vjp(
    masks: dict[int, Any], wanted: list[bool], g: Bundle, out: Tensor, *inputs: Tensor, **params: Any
) -> tuple[list[Any], list[Any]]:
    """Run the steps in reverse. Each recomputes its body, and backpropagates through it.

    If a `where` is in the loop or after it, each gradient has its mask beside it, from step to step and out again.
    """
    body, n, m, create_graph = params["body"], params["carries"], params["rows"], current.mode.grad
    varied = [i for i, x in enumerate(inputs) if wanted[i] or (i < n and x.dtype.kind == "f")]
    carried, by_row = [i for i in varied if i < n], [i for i in varied if n <= i < n + m]
    summed, fed = [i for i in varied if i >= n + m], [i for i in range(n, len(g)) if g[i] is not None]
    masked = bool(masks) or makes_choice(loop_op, params)
    # A gradient is a list: its values, then its mask if it has one.
    first = {i: [zeros_like(inputs[i]) if i >= n or g[i] is None else g[i]] for i in carried + summed}
    seeds = {i: [g[i], broadcast_to(masks[i], g[i].shape)] if i in masks else [g[i]] for i in fed}
    for i in first if masked else ():
        first[i].append(broadcast_to(i < n and g[i] is not None and masks.get(i, True), inputs[i].shape))
    outputs = {i: [0, 0] if masked else [0] for i in by_row}

    def step_back(carry: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
        before = with_leaves(first, carry)
        given = {i: before[i] for i in carried} | with_leaves(seeds, row[n + m :])
        with enable_grad():
            values = [new_variable(x) if i in varied else x for i, x in enumerate([*row[: n + m], *inputs[n + m :]])]
            results = body(values)
            chosen = [p.where(x[1], results[i], 0) if x[1:] else results[i] for i, x in given.items()]
            root = apply(bundle, tuple(chosen))
        with Switch("grad", create_graph):
            found = _step_gradients(root, Bundle(x[0] for x in given.values()), {i: values[i] for i in varied}, masked)
        for i in summed:
            found[i] = [before[i][0] + found[i][0], *([before[i][1] | found[i][1]] if masked else [])]
        return leaves_of([found[i] for i in first]), leaves_of([found[i] for i in by_row])

    incoming = [item(out, index=i) for i in range(len(g) - n, len(g))]
    sequences = [*incoming, *inputs[n : n + m], *leaves_of(seeds)]
    last, stacks = run_loop(step_back, leaves_of(first), sequences, params["length"], not params["reverse"])
    found = with_leaves(first | outputs, last + stacks)
    gradients = [found[i][0] if want else None for i, want in enumerate(wanted)]
    return gradients, [found[i][1] if want and masked else EVERYTHING for i, want in enumerate(wanted)]


def _step_gradients(root: Tensor, seed: Bundle, variables: dict[int, Tensor], masked: bool) -> dict[int, Tensors]:
    """Each variable's gradient and, if `masked`, its mask."""
    masks: dict[Node, Any] = dict.fromkeys(x.node for x in variables.values())
    path = leading_to(set(masks), ancestors(root.node))
    gradients = dict(backpropagate(path, seed, lift, step_for(path, masks if masked else None))) if path else {}
    found = {i: [gradients[x.node] if x.node in gradients else zeros_like(x)] for i, x in variables.items()}
    for i, x in variables.items() if masked else ():
        found[i].append(broadcast_to(False if masks[x.node] is None else masks[x.node], x.shape))
    return found


bundle = p.Primitive("bundle", lambda *parts: Bundle(parts), lambda wanted, g, *_: _wanted_only(wanted, g), "structure")
item = p.Primitive("item", lambda whole, index: whole[index], _item_rule, "structure")
loop_op = p.Primitive("loop", _run, _loop_rule, "structure")
MASKED_RULES.update({item: _masked_item_rule, loop_op: _masked_loop_rule})


def _wanted_only(wanted: list[bool], gradients: Bundle) -> list[Any]:
    return [g if want else None for want, g in zip(wanted, gradients, strict=True)]


def items(whole: Tensor) -> Tensors:
    """The results of an op that has several. Only floats keep the graph."""
    parts = enumerate(whole.node.like)
    return [item(whole if x.dtype.kind == "f" else p.detach(whole), index=i) for i, x in parts]


def run_loop(step: LoopStep, carry: Tensors, sequences: Tensors, length: int, reverse: bool) -> tuple[Tensors, Tensors]:
    """`loop` on flat lists of tensors: trace `step` once, and apply the loop op."""
    tracking, n = current.mode.grad, len(carry)

    def flat(given: Tensors) -> Tensors:
        next_carry, ys = step(given[:n], given[n:])
        return [*next_carry, *ys]

    def traced(on: str) -> Traced:
        samples = [(getattr(x.node, on), tracking and x.dtype.kind == "f") for x in carry]
        return trace_body(flat, samples + [first_row(x, on) for x in sequences])

    try:
        with np.errstate(all="ignore"):  # the loop itself will warn
            body, state, captured = traced(on="like")  # so that pending operands stay pending
    except Exception:  # perhaps only because `like` held zeros instead of the values
        if all(x.node.like is x.node.value for x in (*carry, *sequences)):
            raise
        body, state, captured = traced(on="value")
    carry, outputs = [*state, *carry], len(body.results)
    for before, after in zip(carry, body.samples, strict=False):
        if (before.shape, before.dtype) != (after.shape, after.dtype):
            raise CarryChanged(body.samples[len(state) : len(carry)], before, after)
    inputs = (*carry, *sequences, *captured)
    if tracking and any(x.requires_grad for x in inputs):  # the backward loop needs the carry that each step was given
        body.results += range(len(carry))
        body.samples += body.samples[: len(carry)]
    params = {"body": body, "carries": len(carry), "rows": len(sequences), "length": length, "reverse": reverse}
    results = items(apply(loop_op, inputs, params))[:outputs] if outputs else []
    for tensor, value in zip(state, results, strict=False):
        keeps_graph = not tensor.is_leaf
        store(tensor, value if keeps_graph else value.detach(), keeps_graph)
    return results[len(state) : len(carry)], results[len(carry) :]


def first_row(x: Tensor, on: str = "value") -> tuple[Any, bool]:
    """A sample to trace with."""
    row = getattr(x.node, on)[0] if len(x) else np.zeros(x.shape[1:], x.dtype)
    return row, x.requires_grad and current.mode.grad


class CarryChanged(ValueError):
    def __init__(self, returned: list[Any], before: Any, after: Any) -> None:
        super().__init__(
            f"A carry goes in as {before.dtype} of shape {before.shape}, but comes out as {after.dtype} of shape "
            f"{after.shape}. Give loop a first carry like the one that the function returns."
        )
        self.returned = returned


def loop(
    function: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    *,
    pure: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = function(carry, x)` for each row `x` of `xs`. Returns the last carry, and the `y` stacked.

    The result is that of the Python loop, but the graph holds the function's ops only once. So it compiles in a time
    that does not grow with the number of steps. Gradients reach the carry, the rows and all that `function` uses.

    Args:
        function: Takes the carry and one row, and returns the next carry and an output, which may be None.
        carry: The state passed from step to step: a tensor, or a pytree of them. It must keep its shapes.
            A list of numbers is a vector, unless `function` returns a list in its place.
        xs: An array or tensor whose first axis counts the steps, or a pytree of them.
        length: The number of steps, if there are no `xs`.
        reverse: Go from the last row to the first. Each `y` still stands at the place of its row.
        pure: Promise that `function` has no side effects, to save watching for them. Any would not happen at each step.
    """
    xs = map_leaves(lambda x: x if x is None else as_tensor(x), xs, numbers_are_arrays=True)
    carry = first_carry(carry)
    steps = common_length(leaves_of(xs), length)
    outputs = None

    def step(given: list[Any], row: Tensors) -> tuple[Tensors, Tensors]:
        nonlocal carry, outputs
        given = [Numbers(x) if is_number_list(x) else x for x in given]
        answer = function(with_leaves(carry, given), with_leaves(xs, row))
        if is_pair := isinstance(answer, tuple | list) and len(answer) == 2:
            carry = resolve_number_lists(carry, answer[0])
        if not (is_pair and same_structure(answer[0], carry)):
            raise TypeError("loop's function must return (carry, output), with a carry built like the first one.")
        outputs = answer[1]
        in_order = in_order_of(carry, answer[0])
        return list(map(as_tensor, leaves_of(in_order))), list(map(as_tensor, leaves_of(outputs)))

    def traced() -> tuple[Tensors, Tensors]:
        if any(map(is_number_list, leaves_of(carry))):  # one step tells whether each is a vector or several carries
            trace_body(lambda row: step(leaves_of(carry), row)[0], [first_row(x) for x in sequences])
        return _run_with_promoted_carry(step, leaves_of(carry), sequences, steps, reverse)

    def plain() -> tuple[Tensors, Tensors]:
        last, ys = python_loop(step, leaves_of(carry), sequences, steps, reverse)
        return last if steps else leaves_of(carry), ys

    sequences = leaves_of(xs)
    last, ys = traced_or_plain([function], traced, plain, pure)
    return with_leaves(carry, last), with_leaves(outputs, ys)


def _run_with_promoted_carry(step: LoopStep, first: list[Any], *rest: Any) -> tuple[Tensors, Tensors]:
    """`run_loop`, after giving the first carry the dtypes that the step returns, and a Python number its shape too."""
    tensors, numbers = list(map(as_tensor, first)), {i: x for i, x in enumerate(first) if type(x) in NUMBERS}
    if numbers:  # as tensors, they would widen what they meet
        rows = [first_row(x) for x in rest[0]]
        returned = trace_body(lambda row: step(first, row)[0], rows).body.samples[-len(first) :]
    else:
        try:
            return run_loop(step, tensors, *rest)
        except CarryChanged as error:
            returned = error.returned
    for i, like in enumerate(returned):
        if np.can_cast(tensors[i].dtype, like.dtype, "same_kind"):
            tensors[i] = tensors[i].astype(like.dtype, copy=False)
        if i in numbers:
            tensors[i] = broadcast_to(tensors[i], like.shape)
    return run_loop(step, tensors, *rest)


def python_loop(step: LoopStep, carry: list[Any], sequences: Tensors, length: int, reverse: bool) -> Any:
    if not length:
        return carry, [
            zeros((0, *y.shape), y.dtype) for y in step(carry, [Tensor(first_row(x)[0]) for x in sequences])[1]
        ]
    rows: list[Any] = [None] * length
    for t in reversed(range(length)) if reverse else range(length):
        given = [x.copy() if isinstance(x, Tensor) else x for x in carry]
        carry, rows[t] = step(given, [x[t].copy() for x in sequences])
    return carry, [stack(column) for column in zip(*rows, strict=True)]


def common_length(sequences: Tensors, length: int | None = None) -> int:
    lengths = {x.shape[:1] for x in sequences} | ({(length,)} if length is not None else set())
    if len(lengths) != 1 or min(lengths) < (0,):
        shapes = [x.shape for x in sequences]
        given = f"shapes {shapes}" if length is None else f"shapes {shapes} and {length=}"
        raise ValueError(
            f"There must be one number of rows to go through, but there are {given}. Check the first axes."
        )
    return lengths.pop()[0]
