"""XOR, the smallest problem that needs a hidden layer, with the training loop written out."""

import gophernet as gn
import minigrad as mg

mg.seed(0)
inputs = [[0, 0], [0, 1], [1, 0], [1, 1]]
targets = [[0], [1], [1], [0]]

# No straight line separates the ones from the zeros, so a single layer cannot learn this.
model = gn.Sequential(gn.Linear(2, 8), gn.Tanh(), gn.Linear(8, 1), gn.Sigmoid())
squared_error = gn.SquaredError()
optimizer = gn.SGD(model.parameters(), lr=2.0)

for step in range(2000):
    loss = squared_error(model(inputs), targets)  # forward: how wrong is the model?
    optimizer.zero_grad()
    loss.backward()  # backward: how does each weight change that?
    optimizer.step()  # move each weight a little way downhill
    if step % 400 == 0:
        print(f"step {step:4}: loss {loss:.4f}")

for (a, b), (output,) in zip(inputs, gn.predict(model, inputs), strict=True):
    print(f"{a} xor {b} = {output:.0f}  ({output:.3f})")
