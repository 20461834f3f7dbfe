// Keeps parts of the state equal to what the server says now.
//
// A part is {value, error, busy}. It is loaded again when its request changes and when the archive does.
// What cannot be confirmed is dropped, so a removed patient leaves the page even if a request fails.

import { same } from "./dom.js";
import { get, isPassing } from "./server.js";
import { state, update, watch } from "./state.js";

const POLL_MS = 1000;
const POLL_PATIENCE_MS = 5000;
/** How long a value from an older version of the archive stays while a new one is awaited. */
const GRACE_MS = 3000;
/** How long anything stays on the page while the server cannot be reached. */
const OUTAGE_MS = 10_000;
const NOTHING = { value: null, error: null, busy: false };

const parts = new Map();

/**
 * `request(state)` says what the part `name` should hold, or is null.
 * `load(request, signal)` fetches that. With `edited`, it also follows reviews and concepts.
 * With `lingers`, the old value stays until the answer to a new request has come.
 */
export function load(name, { request, load, edited = false, lingers = false }) {
  let pending = null;
  let last = null;

  async function reload(asked) {
    pending?.abort();
    pending = new AbortController();
    const { signal } = pending;
    const stays = state.server && asked && (lingers || same(asked, last));
    last = asked;
    if (!state.server || !asked) return update({ [name]: NOTHING });
    update({ [name]: { value: stays ? state[name].value : null, error: null, busy: true } });
    const isWaiting = () => !signal.aborted && state[name].busy;
    setTimeout(() => isWaiting() && update({ [name]: { ...NOTHING, busy: true } }), GRACE_MS);
    try {
      const value = await load(asked, signal);
      const old = state[name].value;
      if (!signal.aborted) update({ [name]: { ...NOTHING, value: same(value, old) ? old : value } });
    } catch (error) {
      if (!signal.aborted) update({ [name]: { ...NOTHING, error } });
    }
  }

  update({ [name]: NOTHING });
  parts.set(name, () => reload(last));
  watch(
    (now) => [JSON.stringify(request(now) || null), now.server?.version, edited && now.server?.edition],
    (asked) => reload(JSON.parse(asked)),
  );
}

export const reload = (name) => parts.get(name)();

/** Ask the server whether anything has changed, and try again what has failed for a passing reason. */
export async function poll() {
  const server = await get("version", {}, AbortSignal.timeout(POLL_PATIENCE_MS));
  update({ server, outage: "" });
  for (const name of parts.keys()) if (state[name].error && isPassing(state[name].error)) reload(name);
}

export async function follow() {
  for (let heard = Date.now(); ; await new Promise((resolve) => setTimeout(resolve, POLL_MS))) {
    try {
      await poll();
      heard = Date.now();
    } catch ({ message }) {
      update({ outage: `No connection: ${message}. Trying again…` });
      if (Date.now() > heard + OUTAGE_MS) update({ server: null });
    }
  }
}
