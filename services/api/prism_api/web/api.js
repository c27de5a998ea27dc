// Every request that the page makes. Paths are relative, so a proxy may add a prefix.

import { key } from "./key.js";

const TIMEOUT_MS = 30_000;
const REOPEN_MS = 2000;

export class ApiError extends Error {
  /** `status` is 0 when nothing answered. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Null when nothing answered. Announces `keyrefused` on a 401. */
async function request(path, signal) {
  // Not Authorization, which a proxy's own login may use.
  const [sent, headers] = [key, key ? { "X-API-Key": key } : {}];
  const response = await fetch(`api/${path}`, { signal, headers }).catch(() => null);
  if (response?.status === 401 && sent === key) dispatchEvent(new Event("keyrefused"));
  return response;
}

async function get(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  const query = given.length ? `?${new URLSearchParams(given)}` : "";
  const response = await request(path + query, AbortSignal.timeout(TIMEOUT_MS));
  if (!response) throw new ApiError(0, "The API is not answering.");
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new ApiError(response.status, body?.error ?? `Unreadable reply (HTTP ${response.status}).`);
}

function orNull(error) {
  if (error.status === 404) return null;
  throw error;
}

const part = encodeURIComponent;

export const stats = () => get("stats");
export const status = () => get("status");
export const blocks = (filters) => get("blocks", filters);
export const memos = (filters) => get("memos", filters);
export const payments = (filters) => get("payments", filters);
export const largeTransfers = (filters) => get("transfers", filters);
export const transactions = (filters) => get("transactions", filters);
export const transaction = (signature) => get(`transactions/${part(signature)}`).catch(orNull);
export const account = (address) => get(`accounts/${part(address)}`).catch(orNull);
export const transfersOf = (address, filters) =>
  get(`addresses/${part(address)}/transfers`, filters);

export const evm = (chain, path, filters) => get(`evm/${part(chain)}/${path}`, filters);
export const evmOne = (chain, path, id) => evm(chain, `${path}/${part(id)}`).catch((error) => {
  // A 404 can also be about the chain, which is not the same as a missing row.
  if (error.message.startsWith("chain ")) throw error;
  return orNull(error);
});

/** Reads server-sent events by hand, since EventSource cannot send the key's header. */
async function readEvents(body, handlers) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const frames = (rest + value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) {
      const [, event, data] = frame.match(/^event: (\w+)\n(?:id: .*\n)?data: (.*)$/) ?? [];
      handlers[event]?.(JSON.parse(data));
    }
  }
}

/** Calls `handlers[event](row)` until `signal` aborts, and `onState(isOpen)` on each change. */
export async function stream(handlers, onState, signal) {
  while (!signal.aborted) {
    const response = await request("stream", signal);
    if (response?.ok) {
      onState(true);
      await readEvents(response.body, handlers);
    }
    if (!signal.aborted) onState(false);
    await new Promise((resolve) => setTimeout(resolve, REOPEN_MS));
  }
}
