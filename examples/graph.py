"""Draw one neuron and a two-layer network, and print the formulas that the engine derives for the network.

python examples/graph.py [FOLDER]
"""

import argparse
from pathlib import Path

import minigrad as mg

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="where to write the drawings (here)")
folder = parser.parse_args().folder

# One neuron. After backward, each box shows its gradient.
w = mg.Tensor([0.5, -1.0], requires_grad=True, name="w")
b = mg.Tensor(0.3, requires_grad=True, name="b")
x = mg.Tensor([2.0, 0.5], name="x")
t = mg.Tensor(1.0, name="t")
o = mg.sigmoid((w * x).sum() + b).named("o")
loss = ((o - t) ** 2).named("loss")
loss.backward()
mg.draw(loss, folder / "graph.svg")
mg.draw(loss, folder / "backward.svg", backward=True)

# The 64-55-10 network for the digits.
mg.seed(0)
W1 = mg.Tensor(mg.random.uniform(-0.125, 0.125, (55, 64)), requires_grad=True, name="W₁")
W2 = mg.Tensor(mg.random.uniform(-0.135, 0.135, (10, 55)), requires_grad=True, name="W₂")
x = mg.random.uniform(size=(64, 1)).named("x")
t = mg.Tensor([[float(digit == 7)] for digit in range(10)], name="t")
h = mg.sigmoid(W1 @ x).named("h")
o = mg.sigmoid(W2 @ h).named("o")
E = (0.5 * ((t - o) ** 2).sum()).named("E")
E.backward()
mg.draw(E, folder / "network.svg")
print(mg.explain(E))
print(f"\nWrote graph.svg, backward.svg and network.svg in {folder.resolve()}")
