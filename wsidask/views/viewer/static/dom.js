// Elements built so that users' text stays text.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export const button = (text, onclick, properties = {}) =>
  element("button", { type: "button", onclick, ...properties }, text);

/** Set an element's text, and hide it if there is none. */
export function show(node, text) {
  node.textContent = text ?? "";
  node.hidden = !text;
}

export const sentence = (text) => text && text[0].toUpperCase() + text.slice(1);
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

const built = new WeakMap();

/**
 * Give `parent` a child for each item. An item that is as it was keeps its child,
 * and with that its picture, its focus and a click that is under way.
 */
export function list(parent, items, build) {
  const old = built.get(parent) ?? new Map();
  const keyed = items.map((item) => [JSON.stringify(item), item]);
  const children = new Map(keyed.map(([key, item]) => [key, old.get(key) ?? build(item)]));
  built.set(parent, children);
  for (const [key, child] of old) if (!children.has(key)) child.remove();
  for (const [place, child] of [...children.values()].entries()) {
    if (parent.children[place] !== child) parent.insertBefore(child, parent.children[place] ?? null);
  }
}

/** Ask for one value in a dialog. The answer is null if the user cancels. */
export function prompt(title, { label, action, ...input }) {
  const dialog = $("prompt");
  $("prompt-title").textContent = title;
  $("prompt-action").textContent = action;
  const field = element("input", { id: "prompt-value", required: true, maxLength: 200, ...input });
  $("prompt-field").replaceChildren(...(label ? [label, field] : []));
  $("prompt-cancel").onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue ? field.value.trim() : null);
  });
}
