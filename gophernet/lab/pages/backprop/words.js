// What each step of the walk means.

import { figure } from "../shared/format.js";

const FORWARD = {
  z: "A unit multiplies each of its inputs by a weight, and adds them up with its bias.",
  h: "The activator bends the sum. Without it, the layers would add up to one straight line.",
  o: "The sigmoid σ squeezes the sum to between 0 and 1. This is the network’s answer.",
  E: "The loss says how far the answer is from the target t. Now to find how each weight could lower it.",
};

export function describe(step) {
  if (step.rounding === null) return meaning(step);
  return `${meaning(step)} The computer rounds in binary, so it gets ${figure(step.rounding)} and goes on with that.`;
}

function meaning({ node, backward, left, value }) {
  if (!backward) return FORWARD[node[0]];
  const advice =
    value === 0
      ? `It is zero, so ${node} will stay.`
      : `It is ${value < 0 ? "negative" : "positive"}, so ${node} should ${value < 0 ? "rise" : "fall"}.`;
  if (node[0] === "w") return `A weight’s gradient is its unit’s δ times the input that it carried. ${advice}`;
  if (node[0] === "b") return `A bias is added as it is, so its gradient is its unit’s δ. ${advice}`;
  const how =
    node === "z₃"
      ? "the error times the sigmoid’s slope"
      : "δ₃, sent back through a weight, times the activator’s slope";
  return `${left} is ∂E/∂${node}, how fast the loss changes with ${node}. By the chain rule it is ${how}.`;
}
