// A client of the service. `npm run types` generates api.d.ts from its OpenAPI document.
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

export const baseUrl = process.env.CTPSRL_URL ?? "http://127.0.0.1:8000";
export const authorization = `Bearer ${process.env.CTPSRL_API_KEY ?? ""}`;
export const service = createClient<paths>({ baseUrl, headers: { authorization } });
export const path = { problem: "shop", agent: "live" };

/** Return a response's body, or throw the service's explanation of its refusal. */
export function bodyOf<T>({ data, error }: { data?: T; error?: { detail: string } }): T {
  if (data === undefined) throw new Error(error?.detail);
  return data;
}
