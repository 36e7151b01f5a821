// Compiled beside the example. It changes one setting, as a later deployment would.
import type { components } from "./api.js";
import { bodyOf, path, service } from "./service.js";

type Settings = components["schemas"]["AgentIn"];

// @ts-expect-error The generated types must not be so loose that they accept anything.
const wrong: Settings = { traffic: "all" };

const body: Settings = { retired: ["coupon"] };
bodyOf(await service.PUT("/v1/problems/{problem}/agents/{agent}", { params: { path }, body }));
