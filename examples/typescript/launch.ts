// Declare the problem, and give an agent a tenth of the customers. This needs an `admin` key.
import { bodyOf, path, service } from "./service.js";

bodyOf(
  await service.PUT("/v1/problems/{problem}", {
    params: { path },
    body: {
      observations: ["new", "returning"],
      actions: ["none", "coupon"],
      reward: { min: 0, max: 500 },
      metrics: { unsubscribed: { min: 0, max: 1, goal: "min", default: 0 } },
    },
  }),
);

// Begin in shadow mode. A customer who orders nothing within a day counts as a reward of 0.
const agent = "/v1/problems/{problem}/agents/{agent}";
const body = { traffic: 0, reward_window: 86_400, default_reward: 0, halt_on_harm: true };
bodyOf(await service.PUT(agent, { params: { path }, body }));

// An update changes only the settings that it names.
const launched = bodyOf(await service.PUT(agent, { params: { path }, body: { traffic: 0.1 } }));
console.log(`The agent's traffic is ${launched.traffic}.`);
