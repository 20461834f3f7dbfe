// The server's API, and elements built so that users' text stays text.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export function address(route, values = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(values)) {
    for (const item of name === "where" ? value : [value]) query.append(name, item);
  }
  return `api/${route}?${query}`;
}

export async function ask(url, body) {
  const response = await fetch(url, body && { method: "POST", body }).catch(() => {
    throw new Error("the viewer has stopped; start wsidask serve again and open its new link");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: response.statusText }));
  throw Object.assign(new Error(error), { status: response.status });
}

export const json = async (url, body) => (await ask(url, body)).json();

/** A function that begins a job, and returns a check of whether that job is still the newest. */
export function turns() {
  let newest = 0;
  return () => {
    const turn = ++newest;
    return () => turn === newest;
  };
}

/** The longest round length within `most` microns, and its name. */
export function roundLength(most) {
  const decade = 10 ** Math.floor(Math.log10(most));
  const microns = decade * ([5, 2].find((step) => step * decade <= most) ?? 1);
  return [microns, microns >= 1000 ? `${microns / 1000} mm` : `${+microns.toPrecision(1)} µm`];
}

export function show(node, text) {
  node.textContent = text;
  node.hidden = !text;
}
