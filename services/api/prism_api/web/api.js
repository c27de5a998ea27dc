// Every request that the page makes. Paths are relative, so a proxy may add a prefix.

const TIMEOUT_MS = 30_000;
const REOPEN_MS = 2000;

export class ApiError extends Error {
  /** `status` is 0 when nothing answered. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function get(path, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => value != null);
  const query = given.length ? `?${new URLSearchParams(given)}` : "";
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`api/${path}${query}`, { signal }).catch(() => null);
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
export const evmOne = (chain, path, key) => evm(chain, `${path}/${part(key)}`).catch((error) => {
  // A 404 can also be about the chain, which is not the same as a missing row.
  if (error.message.startsWith("chain ")) throw error;
  return orNull(error);
});

/** Calls `handlers[event](row)` until `signal` aborts, and `onState(isOpen)` on each change. */
export function stream(handlers, onState, signal) {
  if (signal.aborted) return;
  const source = new EventSource("api/stream");
  signal.addEventListener("abort", () => source.close());
  for (const [event, handle] of Object.entries(handlers)) {
    source.addEventListener(event, (message) => handle(JSON.parse(message.data)));
  }
  source.onopen = () => onState(true);
  source.onerror = () => {
    onState(false);
    // The browser retries a lost connection by itself, but not an error status.
    if (source.readyState === EventSource.CLOSED) {
      setTimeout(() => stream(handlers, onState, signal), REOPEN_MS);
    }
  };
}
