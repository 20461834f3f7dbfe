// Requests to the viewer's server. A failure is an Error, with the `status` of the answer if there was one.

import { element } from "./dom.js";

const NO_ANSWER = "the viewer's server does not answer";

export function address(route, values = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(values)) {
    for (const item of name === "where" ? value : [value]) if (item !== null) query.append(name, item);
  }
  return `api/${route}?${query}`;
}

function failure(status, body) {
  const fallback = status ? `the server answered with status ${status}` : NO_ANSWER;
  return Object.assign(new Error(body?.error ?? fallback), { status });
}

export async function send(url, options) {
  const response = await fetch(url, options).catch(() => Promise.reject(failure(0)));
  if (response.ok) return response;
  throw failure(response.status, await response.json().catch(() => null));
}

const parsed = (response) => response.json().catch(() => Promise.reject(failure(0)));

export const get = (route, values, signal) => send(address(route, values), { signal }).then(parsed);

export const post = (route, body, signal) =>
  send(`api/${route}`, { method: "POST", body: JSON.stringify(body), signal }).then(parsed);

/** Whether the same request may succeed later. */
export const isPassing = ({ status }) => !status || status >= 500 || status === 401;

/** Save what a route gives as a file. A plain link would fail without a word. Returns any notes on it. */
export async function download(route, values) {
  const response = await send(address(route, values));
  const name = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return decodeURIComponent(response.headers.get("X-Notes") ?? "");
}

/** Send a file. `fetch` cannot tell how far it has come. */
export function upload(file, onProgress) {
  const request = Object.assign(new XMLHttpRequest(), { responseType: "json" });
  return new Promise((resolve, reject) => {
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    request.onloadend = () =>
      request.status === 200 ? resolve(request.response) : reject(failure(request.status, request.response));
    request.open("POST", address("upload", { name: file.name }));
    request.send(file);
  });
}
