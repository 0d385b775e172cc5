"""A physics-informed network, which solves a differential equation with no data. Run it as `python pinn.py`.

A weight on a damped spring moves by u″ + 2 D u′ + W² u = 0, from u(0) = 1 and u′(0) = 0. The network stands for u(t),
and its loss is how far it is from obeying that. The loss holds derivatives, so its gradient is a third derivative.
"""

import numpy as np

import gophernet as gn
import minigrad as mg

D, W, END = 0.4, 3.0, 4.0  # the damping, the spring's own frequency, and the last time
STEPS = 3000

mg.seed(0)
network = gn.Sequential(gn.Linear(1, 32), mg.sin, gn.Linear(32, 32), gn.Tanh(), gn.Linear(32, 1))
optimizer = gn.Adam(network.parameters(), lr=0.01)
scheduler = gn.CosineAnnealingLR(optimizer, T_max=STEPS)


def position(t: mg.Tensor) -> mg.Tensor:
    """Whatever the network gives, this starts at 1 and at rest. So the loss need not ask for that."""
    return 1 + mg.tanh(t) ** 2 * network(t)


def derivative(function):
    """Each row depends on its own time alone, so the gradient of the sum holds every row's derivative."""
    return mg.grad(lambda t: function(t).sum())


velocity = derivative(position)
acceleration = derivative(velocity)


@mg.jit
def step() -> mg.Tensor:
    t = mg.random.uniform(0, END, (64, 1), np.float32)  # fresh times at which to check the equation
    loss = mg.mean_square(acceleration(t) + 2 * D * velocity(t) + W**2 * position(t))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


for count in range(STEPS):
    loss = step()
    scheduler.step()
    if count % 500 == 0:
        print(f"step {count:4}: loss {loss:.5f}")

# This equation has a known solution, which the network never saw.
t, frequency = np.linspace(0, END, 9)[:, None], np.sqrt(W**2 - D**2)
exact = np.exp(-D * t) * (np.cos(frequency * t) + D / frequency * np.sin(frequency * t))
found = position(mg.Tensor(t)).numpy()
for row in np.hstack([t, found, exact]):
    print("t = {:.1f}: network {:+.3f}, exact {:+.3f}".format(*row))
print(f"Largest error {abs(found - exact).max():.4f}")
