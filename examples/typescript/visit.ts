// Choose a customer's offer through OpenFeature, and report what followed. A `serve` key is enough.
import { OFREPProvider } from "@openfeature/ofrep-provider";
import { OpenFeature } from "@openfeature/server-sdk";
import type { components } from "./api.js";
import { authorization, baseUrl, bodyOf, path, service } from "./service.js";

const timeout = Number(process.env.OFFER_TIMEOUT_MS ?? 1000);
await OpenFeature.setProviderAndWait(
  new OFREPProvider({
    baseUrl,
    headers: [["authorization", authorization]],
    fetchImplementation: (request) => fetch(request, { signal: AbortSignal.timeout(timeout) }),
  }),
);

// The default value is the baseline too, so a failure leaves the shop as it is without the agent.
const [unit, baseline] = ["customer-17", "none"];
const context = { targetingKey: unit, observation: "returning", baseline };
const flag = `${path.problem}:${path.agent}`;
const offer = await OpenFeature.getClient().getStringDetails(flag, baseline, context);
console.log(`The offer is ${offer.value} (${offer.errorCode ?? offer.flagMetadata.arm}).`);

// Webhooks know only the customer. Orders add up, and a repeated `event` counts once.
const body: components["schemas"]["TransitionIn"][] = [
  { unit, event: "order-5012", reward: 40 },
  { unit, event: "order-5013", reward: 15 },
  { unit, event: "unsubscribe-88", metrics: { unsubscribed: 1 } },
];
if (!offer.errorCode) {
  const transitions = "/v1/problems/{problem}/agents/{agent}/transitions";
  const { results } = bodyOf(await service.POST(transitions, { params: { path }, body }));
  for (const result of results) {
    console.log(result.status === "rejected" ? result.error.detail : result.status);
  }
}
