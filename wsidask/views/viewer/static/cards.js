// The picture and the caption of a hit or a query, from the card that the server gives for it.

import { element } from "./dom.js";
import { address, isPassing, send } from "./server.js";

const PICTURE_PX = devicePixelRatio > 1 ? 384 : 256;
const RETRY_MS = 2000;

/** An image that tries again while the server is out of reach, and otherwise tells `onFault` why it failed. */
export function image(src, onFault, properties = {}) {
  const node = element("img", { alt: "", ...properties, src });
  node.onerror = () => explain(node, onFault);
  return node;
}

export async function explain(node, onFault) {
  const error = await send(node.src).then(
    () => null,
    (fault) => fault,
  );
  if (error && !isPassing(error)) return onFault(error.message);
  setTimeout(() => node.isConnected && node.setAttribute("src", node.src), RETRY_MS);
}

export function picture({ place, frame, revision, fault }, tag) {
  const missing = (reason) => element("span", { className: "missing" }, element("b", {}, "No picture"), reason);
  if (fault) return missing(fault);
  const { box, strip, size, rows, outline, scale_bar: bar } = frame;
  const src = address("picture", { slide: place.slide, ...(strip ? { strip } : { box }), px: PICTURE_PX, revision });
  const framed = element(
    "span",
    { className: "frame" },
    image(src, (reason) => figure.replaceWith(missing(reason))),
  );
  if (outline.length && !strip) framed.append(veil(box, outline));
  framed.append(element("span", { className: "rank" }, String(tag)));
  framed.style.aspectRatio = size[0] / size[1];
  const scale =
    bar && element("span", { className: "bar" }, element("span", {}, bar[0] + (strip ? `, in ${rows} rows` : "")));
  if (scale) scale.style.width = `${100 * bar[1]}%`;
  const figure = element("span", { className: "figure" }, framed, scale);
  figure.style.width = `${100 * Math.min(1, size[0] / size[1])}%`;
  if (strip) figure.title = "One long strip, cut into rows that read like lines of text";
  return figure;
}

/** Fade the part of a box that lies outside an outline. */
function veil([x, y, width, height], outline) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", [x, y, width, height].join(" "));
  path.setAttribute(
    "d",
    `M${x},${y}h${width}v${height}h${-width}Z${outline.map((ring) => `M${ring.join(" ")}Z`).join("")}`,
  );
  path.classList.add("outside");
  svg.append(path);
  return svg;
}

export const label = (text, colour) => element("span", { className: `label c${colour}` }, text);

export const caption = (card) => [
  card.label && label(card.label, card.colour),
  element("span", { className: "name" }, card.name),
  element("span", { className: "soft figures" }, ...card.summary.map((phrase) => element("span", {}, phrase))),
];
