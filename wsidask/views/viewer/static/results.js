// The query, the tally and the hits.

import { $, address, ask, element, roundLength, show } from "./common.js";

const PICTURE_PX = devicePixelRatio > 1 ? 384 : 256;

const boxOf = ({ x, y, width, height }) => [x, y, width, height];
const inViewersWords = (note) => note.replace("--include-own", "“Own patient too”").replace("--where", "A filter");

export function say(text, isFault = false) {
  show($("status"), text && text[0].toUpperCase() + text.slice(1));
  $("status").classList.toggle("fault", isFault);
}

export function clear() {
  $("summary").hidden = true;
  for (const id of ["notes", "hits"]) $(id).replaceChildren();
}

/** Mark the hit of this rank, or with 0, the query. */
export function select(rank) {
  document.querySelectorAll(".tile").forEach((tile, number) => (tile.ariaCurrent = number === rank));
  $("hits").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

export function present(answer, labelColumn, onOpen) {
  const { search, query, tally, hits, notes, mpp } = answer;
  const label = (text) => {
    const number = tally.findIndex((vote) => vote.label.toLowerCase() === String(text).toLowerCase());
    return element("span", { className: `label c${number}` }, text);
  };

  const own = query.slide_id;
  $("query").replaceChildren(
    own ? picture(own, query.box, "Query", mpp[own]) : frame(address("snapshot", { search }), "Query", query.width_um),
    element("span", { className: "soft" }, own ?? "Your snapshot"),
  );
  $("query").onclick = own && (() => onOpen(own, query.box, 0));
  $("query").title = own ? "Back to the query" : "";
  $("results").classList.toggle("wide", Boolean(own) && query.box[2] > 2.5 * query.box[3]);
  $("votes").hidden = !tally.length;
  $("tally").replaceChildren(
    ...tally.map((vote, number) => {
      const bar = element("i");
      bar.style.width = `${(100 * vote.hits) / tally[0].hits}%`;
      return element("div", { className: `c${number}` }, label(vote.label), element("b", {}, vote.hits), bar);
    }),
  );
  const unlabelled = tally.reduce((left, vote) => left - vote.hits, hits.length);
  show($("unlabelled"), unlabelled ? `No ${labelColumn} for ${unlabelled} more.` : "");
  $("report").href = address("report", { search });
  $("notes").replaceChildren(...notes.map((note) => element("p", { className: "note" }, inViewersWords(note))));
  $("hits").replaceChildren(
    ...hits.map((hit) =>
      element(
        "button",
        { className: "tile", title: "Open the slide at this place", onclick: () => onOpen(hit.slide_id, boxOf(hit), hit.rank) },
        picture(hit.slide_id, boxOf(hit), hit.rank, mpp[hit.slide_id]),
        (hit[labelColumn] ?? null) === null ? "" : label(hit[labelColumn]),
        element("span", { className: "name" }, hit.slide_id),
        element("span", { className: "soft" }, `distance ${hit.distance.toFixed(2)}`),
      ),
    ),
  );
  $("summary").hidden = false;
  $("found").scrollTop = 0;
  say(hits.length ? "" : "Nothing was found.");
}

function picture(slide, box, tag, mpp) {
  return frame(address("picture", { slide, box, px: PICTURE_PX }), tag, box[2] * mpp, box[2] / box[3]);
}

function frame(src, tag, widthUm, ratio) {
  const image = element("img", { src, alt: "" });
  const node = element("span", { className: "frame" }, image, element("span", { className: "rank" }, tag));
  const shape = (ratio) => Object.assign(node.style, { aspectRatio: ratio, width: `${100 * Math.min(1, ratio)}%` });
  shape(ratio ?? 1);
  if (!ratio) image.onload = () => shape(image.naturalWidth / image.naturalHeight);
  if (widthUm) {
    const [microns, name] = roundLength(widthUm / 2);
    const bar = element("span", { className: "scale" }, element("span", {}, name));
    bar.style.width = `${(100 * microns) / widthUm}%`;
    node.append(bar);
  }
  image.onerror = async () => {
    const reason = await ask(src).then(() => "", ({ message }) => message);
    node.replaceWith(element("span", { className: "missing" }, element("b", {}, "No picture"), reason));
  };
  return node;
}
