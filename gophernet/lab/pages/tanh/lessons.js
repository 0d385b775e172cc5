// Ready-made settings, from the Go program's collapse to the cure. Each has a setting `a`, and perhaps a `b` beside it.

export const GO = {
  activator: "tanh",
  faults: ["order", "slope", "shortcut"],
  targets: [0, 1],
  input_range: [0, 1],
  rate: 0.1,
  hidden: 55,
  epochs: 20,
  seed: 0,
};

export const LESSONS = [
  {
    title: "Go’s collapse",
    a: GO,
    notice:
      "These are the Go program’s own rules. Every hidden unit is saturated: stuck at −1 or 1, where tanh is flat. So all ten digits look alike inside, and get the same answer.",
  },
  {
    title: "Sigmoid works",
    a: GO,
    b: { ...GO, activator: "sigmoid" },
    notice:
      "With sigmoid, the same program learns. So its author suspected the scaling: tanh runs from −1 to 1, but the targets are 0 and 1.",
  },
  {
    title: "Rescale",
    a: GO,
    b: { ...GO, targets: [-1, 1], input_range: [-1, 1] },
    notice:
      "B’s targets and inputs now span tanh’s range, and it does not help: the hidden layer still saturates in the first epoch.",
  },
  {
    title: "Mend the order",
    a: GO,
    b: { ...GO, faults: ["slope", "shortcut"] },
    notice:
      "B sends the error back before it updates the weights, and nothing else differs. That one fault was driving the units to ±1.",
  },
  {
    title: "Or slow down",
    a: GO,
    b: { ...GO, rate: 0.01 },
    notice:
      "B keeps all three faults at a tenth of the rate, and learns. The collapse needs both the order fault and a high rate: slide the rate up to find the edge.",
  },
  {
    title: "The cure",
    a: GO,
    b: { ...GO, faults: [], rate: 0.01, targets: [-0.8, 0.8] },
    notice:
      "B has the true gradient, a gentle rate, and targets where tanh still has a slope. Few units saturate, and each digit has its own pattern.",
  },
];
