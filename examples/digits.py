"""Read 8×8 handwritten digits: first the classic way, then with what has been learned since."""

import gophernet as gn
import minigrad as mg

mg.seed(0)
x, y, x_test, y_test = gn.datasets.load("digits")  # rows of 64 pixels from 0 to 1, and the digit that each shows


def accuracy(model: gn.Module) -> float:
    return (gn.predict(model, x_test).argmax(axis=1) == y_test).mean()


# The textbook network: sigmoids, no biases, squared error, and an update after every sample.
classic = gn.Sequential(gn.Linear(64, 55, bias=False), gn.Sigmoid(), gn.Linear(55, 10, bias=False), gn.Sigmoid())
sgd = gn.SGD(classic.parameters(), lr=0.1)
gn.fit(classic, x, gn.one_hot(y, 10), loss=gn.SquaredError(), optimizer=sgd, epochs=95, batch_size=1, shuffle=False)
print(f"Classic: {accuracy(classic):.2%}")

# Today's habits. ReLU never flattens out, and cross-entropy pushes hardest where the model is most wrong. Dropout
# keeps it from memorizing, and the rate falls so that the weights settle. The last layer gives raw scores.
modern = gn.Sequential(gn.Linear(64, 128), gn.ReLU(), gn.Dropout(0.2), gn.Linear(128, 10))
adam = gn.Adam(modern.parameters(), lr=0.01)
gn.fit(modern, x, y, loss=gn.CrossEntropyLoss(label_smoothing=0.1), optimizer=adam, epochs=40, schedule="cosine")
print(f"Modern: {accuracy(modern):.2%}")

# One file holds the layers and their weights.
gn.save(modern, "digits.safetensors")
print(f"Loaded again: {accuracy(gn.load('digits.safetensors')):.2%}")
