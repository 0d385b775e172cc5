"""Functions that take functions: derivatives of any order, a check of them, and ops of your own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import primitives as p
from . import random
from .aliases import origin_of
from .autograd import Node, ancestors, backpropagate
from .modes import Setting, current, enable_grad, is_tracing, no_grad
from .shapes import ones_like, stack, zeros, zeros_like
from .tensor import Tensor, apply, as_tensor, lift, wrap

Argnums = int | tuple[int, ...]


def map_leaves(function: Callable[[Any], Any], tree: Any, numbers_are_arrays: bool = False) -> Any:
    """Apply `function` to everything in nested tuples, lists and dicts, keeping their structure."""
    if isinstance(tree, dict):
        return {key: map_leaves(function, value, numbers_are_arrays) for key, value in tree.items()}
    if isinstance(tree, tuple | list) and not (numbers_are_arrays and _is_list_of_numbers(tree)):
        items = [map_leaves(function, item, numbers_are_arrays) for item in tree]
        return getattr(tree, "_make", type(tree))(items)
    return function(tree)


def _is_list_of_numbers(tree: Any) -> bool:
    return isinstance(tree, list) and all(isinstance(x, int | float) or _is_list_of_numbers(x) for x in tree)


def gradients(output: Tensor, seed: Any = None, *, create_graph: bool = False, oldest: int = 0) -> dict[Node, Tensor]:
    """The gradient of `output` at every node behind it, touching no `.grad`. `seed` weighs the output's elements."""
    seed = ones_like(output) if seed is None else as_tensor(seed)
    on_tensors = create_graph or is_tracing()
    with Setting("grad", create_graph), np.errstate(all="ignore"):
        steps = backpropagate(output.node, seed if on_tensors else seed.numpy(), lift if on_tensors else None, oldest)
        first = next(steps)
        # The loop, now started, looks for anomalies itself. It knows each forward line, and which NaNs are masked.
        with Setting("origins", None):
            found = dict([first, *steps])
    return found if on_tensors else {n: wrap(Node(share if n.op else np.array(share))) for n, share in found.items()}


def _linearize(
    function: Callable[..., Any], argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Tensor, Any, Callable[[Any], dict[Tensor, Tensor]]]:
    """Call `function`. Returns its output, the variables it was given, and a map from a seed to their gradients."""
    variables: list[Tensor] = []
    originals: list[Tensor] = []
    arguments, outer_enabled = list(args), current.mode.grad

    def variable(x: Any) -> Tensor:
        # A node of its own, so that a use of the same tensor through a closure counts as a constant.
        originals.append(x := as_tensor(x))
        x = (x if x.dtype.kind == "f" else x.astype(np.float64)).copy().named(x.name or "x")
        x.node.requires_grad = True
        variables.append(x)
        with enable_grad():
            return x.copy()  # an inner node, which the function may assign to

    positions = [argnums] if isinstance(argnums, int) else argnums
    if len({i % len(args) for i in positions if -len(args) <= i < len(args)}) < len(positions):
        raise ValueError(f"argnums={argnums} must name distinct ones of the {len(args)} arguments given by position.")
    for position in positions:
        arguments[position] = map_leaves(variable, args[position], numbers_are_arrays=True)
    in_order = iter(variables)
    tree = tuple(map_leaves(lambda _: next(in_order), arguments[position]) for position in positions)
    own = {x.node for x in variables}
    with enable_grad(), Setting("variables", (*current.mode.variables, *own)):
        output = as_tensor(function(*arguments, **kwargs))
    behind = ancestors(output.node)
    others: list[Any] = []  # a parameter may also be passed in another place, on purpose
    map_leaves(others.append, (arguments, kwargs))
    _refuse_detours([x for x in originals if not any(x is other for other in others)], own, behind)
    # Keep a graph only if something outside could ask for it, or a descent loop would hold on to every step.
    outer = outer_enabled and any(n.requires_grad and not n.inputs and n not in own for n in behind)

    def pull_back(seed: Any) -> dict[Tensor, Tensor]:
        oldest = min((node.serial for node in own), default=0)
        found = gradients(output, seed, create_graph=outer, oldest=oldest) if output.requires_grad else {}
        return {x: found[x.node].copy() if x.node in found else zeros_like(x) for x in variables}

    return output if outer else output.detach().copy(), tree[0] if isinstance(argnums, int) else tree, pull_back


def _refuse_detours(originals: list[Tensor], own: set[Node], behind: list[Node]) -> None:
    """A parameter that is passed in, but then used by its own name, would get a gradient that leaves that use out."""
    used = {source for node in behind if node not in own for source in node.inputs}
    start = min((node.serial for node in own), default=0)
    if own and own.isdisjoint(used) and any(x.cell and not x.op and x.serial > start for x in used):
        raise TypeError(
            "The function sets parameters but makes no other use of its argument, whose gradient would be zero. "
            "Compute with the argument itself, or call backward() on the function's result."
        )
    for x in originals:
        parameter = origin_of(x, otherwise=x) if own.isdisjoint(used) else x
        if parameter.is_leaf and parameter.requires_grad and parameter.node in used:
            raise ValueError(
                "The function reaches a parameter by itself, and not through the argument that stands for it, so "
                "the gradient would leave that use out. Compute with the argument, or call backward() on the "
                "function's result. To hold the other use constant on purpose, pass parameter.copy()."
            )


def _require_function(function: Any) -> None:
    if not callable(function):
        raise TypeError(
            f"Expected a function, such as lambda x: x * x, not a {type(function).__name__}. For the gradient of a "
            "tensor that is already computed, call its backward()."
        )


def value_and_grad(function: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., tuple[Tensor, Any]]:
    """Like `grad`, but the new function returns the value too."""
    _require_function(function)

    def both(*args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
        output, variables, pull_back = _linearize(function, argnums, args, kwargs)
        if output.size != 1:
            raise ValueError(f"grad needs a function that returns one number, not shape {output.shape}. Use jacobian.")
        return output, map_leaves(pull_back(None).get, variables)

    return both


def grad(function: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives `function`'s gradient with respect to the arguments at `argnums`.

    An argument may be a number, an array, a tensor, or a tuple, list or dict of them. `grad` nests to any order.
    """
    both = value_and_grad(function, argnums)
    return lambda *args, **kwargs: both(*args, **kwargs)[1]


def jacobian(function: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives each output's derivative by each input, in the shape `output.shape + input.shape`."""
    _require_function(function)

    def derivatives(*args: Any, **kwargs: Any) -> Any:
        output, variables, pull_back = _linearize(function, argnums, args, kwargs)
        positions = np.arange(output.size).reshape(output.shape)
        rows = [pull_back((positions == i).astype(output.dtype)) for i in range(output.size)]

        def joined(x: Tensor) -> Tensor:
            return (stack([row[x] for row in rows]) if rows else zeros(0, x.dtype)).reshape(output.shape + x.shape)

        return map_leaves(joined, variables)

    return derivatives


def hessian(function: Callable[..., Any], argnums: int = 0) -> Callable[..., Tensor]:
    """The function that gives every second derivative with respect to one argument."""
    return jacobian(jacobian(function, argnums), argnums)


def gradcheck(function: Callable[..., Any], *args: Any, order: int = 1, step: float = 1e-6, tol: float = 1e-6) -> bool:
    """Compare derivatives up to `order` with central differences, in float64, along random directions.

    Returns True, or raises `AssertionError` naming the argument and the order that disagree. An argument that needs a
    gradient is also varied wherever else the function reaches it, so this checks a whole network of float64 layers:
    `gradcheck(lambda *_: loss(model(x), y), *model.parameters())`.
    """
    _require_function(function)
    if not args:
        raise ValueError(
            "gradcheck has nothing to vary. Give the function's arguments, or a network's parameters: "
            "mg.gradcheck(lambda *_: loss(model(x), y), *model.parameters())."
        )
    generator, stream = np.random.default_rng(0), random.get_state()
    points = [np.array(as_tensor(x).numpy(), np.float64) for x in args]
    parameters = [(i, x, x.node) for i, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad]

    def evaluate(*xs: Tensor) -> Any:
        random.set_state(stream)  # so that dropout drops the same units each time
        try:
            for i, parameter, _ in parameters:
                parameter.node = xs[i].copy().node
            return function(*[x.copy() for x in xs])
        finally:
            for _, parameter, node in parameters:
                parameter.node = node

    def weighted(*xs: Tensor) -> Tensor:
        return (evaluate(*xs) * weights).sum()

    def slope_along(scalar: Callable[..., Tensor], directions: dict[int, np.ndarray]) -> Callable[..., Tensor]:
        def slope(*xs: Any) -> Any:
            pairs = zip(grad(scalar, tuple(directions))(*xs), directions.values(), strict=True)
            return sum((gradient * direction).sum() for gradient, direction in pairs)

        return slope

    tensors = [Tensor(x) for x in points]
    weights = generator.normal(size=np.shape(evaluate(*tensors)))
    scalar: Callable[..., Tensor] = weighted
    for level in range(1, order + 1):
        directions = {i: np.asarray(generator.normal(size=x.shape)) for i, x in enumerate(points)}
        for i, direction in directions.items():
            ahead, behind = (
                scalar(*[Tensor(x + shift * direction if j == i else x) for j, x in enumerate(points)]).item()
                for shift in (step, -step)
            )
            measured, derived = (ahead - behind) / (2 * step), slope_along(scalar, {i: direction})(*tensors).item()
            rounding = 100 * np.finfo(float).eps * max(abs(ahead), abs(behind), 1) / step
            if not abs(measured - derived) <= tol * max(abs(measured), abs(derived)) + rounding:
                _require_float64(weighted, points)
                raise AssertionError(
                    f"Derivative {level} with respect to argument {i} disagrees. Along a random direction, the rules "
                    f"give {derived:.8g} and differences give {measured:.8g}. A rule is wrong, or the point is on a "
                    "kink such as relu's 0."
                )
        scalar = slope_along(scalar, directions)
    return True


def _require_float64(function: Callable[..., Tensor], points: list[np.ndarray]) -> None:
    with enable_grad():
        output = function(*[Tensor(x, requires_grad=True) for x in points])
    if any(node.op and node.value.dtype in (np.float16, np.float32) for node in ancestors(output.node)):
        raise ValueError(
            "The function rounds to fewer bits than float64, which spoils small differences. Remove the cast, or make "
            "the layers with dtype=np.float64."
        )


def custom_op(
    forward: Callable[..., Any], *rules: Callable[..., Any], name: str | None = None, elementwise: bool = False
) -> Callable[..., Tensor]:
    """Make an op with a derivative of your own.

    Args:
        forward: Computes the result from arrays. If it keeps to NumPy functions that minigrad has, the op compiles.
        rules: One for each input: `rule(g, out, *inputs)` is that input's gradient, given the output's gradient `g`.
        name: The op's name in drawings and errors.
        elementwise: Declare that each output depends only on the inputs at its own position, so that a `where` further
            on can mask the op's NaNs.

    Keyword arguments to the op are passed on to `forward` and the rules.
    """
    label = name or getattr(forward, "__name__", "custom_op").strip("<>")

    def checked(position: int, g: Any, out: Any, *inputs: Any, **params: Any) -> Any:
        share, shape = _call_user(rules[position], g, out, *inputs, **params), inputs[position].shape
        stretched = len(shape) <= out.ndim and all(shape[-i] in (1, out.shape[-i]) for i in range(1, len(shape) + 1))
        if share.shape != shape and not (share.shape == out.shape and stretched):
            raise ValueError(f"Rule {position} of {label} must give a gradient of shape {shape}, not {share.shape}.")
        return share

    kind: p.Kind = "elementwise" if elementwise else "opaque"
    op = p.Primitive(label, functools.partial(_call_user, forward), p.EachInput(checked), kind, composite=True)

    @functools.wraps(forward, assigned=["__doc__"], updated=[])
    def call(*operands: Any, **params: Any) -> Tensor:
        if len(operands) != len(rules):
            raise TypeError(f"{label} has {len(rules)} rules but got {len(operands)} inputs. Pass settings by keyword.")
        return apply(op, tuple(map(as_tensor, operands)), params)

    call.__name__ = call.__qualname__ = label
    return call


def _call_user(function: Callable[..., Any], /, *values: Any, **params: Any) -> Any:
    """Call part of a custom op on copies, which it may change. Gives a tensor or an array, whichever it was given."""
    result = function(*[x.copy() if isinstance(x, Tensor) else np.array(x) for x in values], **params)
    if isinstance(values[0], Tensor):
        return as_tensor(result)
    if isinstance(result, Tensor) and result.requires_grad:
        raise TypeError("A custom op uses a tensor that needs a gradient but is not its input. Pass it, with a rule.")
    return result.numpy() if isinstance(result, Tensor) else np.array(result)


def update(rule: Callable[..., Sequence[Any]], targets: Sequence[Tensor], *others: Any) -> None:
    """Assign `rule(*targets, *others)` to the targets, one result each, with no graph. This is how optimizers step.

    Outside a trace the rule gets plain arrays, which is much faster, so write it with operators and NumPy's functions,
    and change nothing in place.
    """
    mode = current.mode
    if mode.recorder or mode.origins is not None:
        with no_grad():
            results = [as_tensor(result).detach() for result in rule(*targets, *others)]
            for target, result in zip(targets, results, strict=True):
                target.assign(result)
        return
    arguments = []
    for x in (*targets, *others):
        arguments.append(x.node.value if isinstance(x, Tensor) else x)
    values = [*rule(*arguments)]
    if len(values) != len(targets):
        raise ValueError(f"The rule gave {len(values)} results for {len(targets)} targets. Return one for each.")
    for position, target in enumerate(targets):
        old, value = target.node, values[position]
        if getattr(value, "dtype", None) is old.value.dtype and value.shape == old.value.shape and old.op is None:
            node = target.node = Node(value, old.requires_grad)
            node.name, node.cell = old.name, old.cell
        else:
            target.data = value
