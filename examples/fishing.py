"""Is it a good day for fishing? Categories go in, and yes or no comes out."""

import gophernet as gn
import minigrad as mg

# A network takes numbers, so each attribute's values are spread from 0 to 1 in this order.
ATTRIBUTES = {
    "Wind": ["Strong", "Weak"],
    "Water": ["Warm", "Moderate", "Cold"],
    "Air": ["Warm", "Cool"],
    "Forecast": ["Sunny", "Cloudy", "Rainy"],
}
ANSWERS = ["yes", "no"]


def encode(day: list[str]) -> list[float]:
    return [values.index(value) / (len(values) - 1) for value, values in zip(day, ATTRIBUTES.values(), strict=True)]


mg.seed(0)
x, y, x_test, y_test = gn.datasets.load("fishing")

# There is one output for each answer. `one_hot` makes the targets: [1, 0] for yes and [0, 1] for no.
model = gn.Sequential(gn.Linear(4, 6), gn.Sigmoid(), gn.Linear(6, 2), gn.Sigmoid())
optimizer = gn.SGD(model.parameters(), lr=0.5)
gn.fit(model, x, gn.one_hot(y, 2), loss=gn.SquaredError(), optimizer=optimizer, epochs=500, batch_size=1)

right = gn.predict(model, x_test).argmax(axis=1) == y_test
print(f"Right on {right.sum()} of {right.size} days that it never saw")
for day in ["Strong", "Cold", "Warm", "Sunny"], ["Weak", "Cold", "Cool", "Rainy"]:
    print(f"{', '.join(day)}: {ANSWERS[gn.predict(model, encode(day)).argmax()]}")
