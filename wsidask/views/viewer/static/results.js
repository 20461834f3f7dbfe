// The query, the tally and the hits.

import { $, address, ask, element, roundLength, show } from "./common.js";

const PICTURE_PX = devicePixelRatio > 1 ? 384 : 256;

const boxOf = ({ x, y, width, height }) => [x, y, width, height];

export function say(text, isFault = false) {
  show($("status"), text && text[0].toUpperCase() + text.slice(1));
  $("status").classList.toggle("fault", isFault);
}

export function clear() {
  $("summary").hidden = true;
  for (const id of ["notes", "hits"]) $(id).replaceChildren();
}

export function select(tile) {
  for (const other of document.querySelectorAll(".tile")) other.ariaCurrent = other === tile;
}

/** `snapshot` is the address of an uploaded query. */
export function present(answer, { snapshot, labelColumn, onOpen }) {
  const { query, tally, hits, notes, mpp } = answer;
  const open = (slide, box) => ({ currentTarget }) => {
    select(currentTarget);
    onOpen(slide, box);
  };
  const label = (text) => {
    const number = tally.findIndex((vote) => vote.label.toLowerCase() === String(text).toLowerCase());
    return element("span", { className: `label c${number}` }, text);
  };

  const own = query.slide_id;
  $("query").replaceChildren(
    own ? picture(own, query.box, "Query", mpp[own]) : frame(snapshot, "Query"),
    element("span", { className: "soft" }, own ?? "Your snapshot"),
  );
  $("query").onclick = own && open(own, query.box);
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
  $("report").href = address("report", { search: answer.search });
  $("notes").replaceChildren(...notes.map((note) => element("p", { className: "note" }, note.replace("--include-own", "“Own patient too”"))));
  $("hits").replaceChildren(
    ...hits.map((hit) =>
      element(
        "button",
        { className: "tile", title: "Open the slide at this place", onclick: open(hit.slide_id, boxOf(hit)) },
        picture(hit.slide_id, boxOf(hit), hit.rank, mpp[hit.slide_id]),
        (hit[labelColumn] ?? null) === null ? "" : label(hit[labelColumn]),
        element("span", { className: "name" }, hit.slide_id),
        element("span", { className: "soft" }, `distance ${hit.distance.toFixed(2)}`),
      ),
    ),
  );
  $("summary").hidden = false;
  $("found").scrollTop = 0;
  select(null);
  say(hits.length ? "" : "Nothing was found.");
}

function picture(slide, box, tag, mpp) {
  const node = frame(address("picture", { slide, box, px: PICTURE_PX }), tag, box[2] / box[3]);
  if (mpp) {
    const widthUm = box[2] * mpp;
    const [microns, name] = roundLength(widthUm / 2);
    const bar = element("span", { className: "scale" }, element("span", {}, name));
    bar.style.width = `${(100 * microns) / widthUm}%`;
    node.append(bar);
  }
  return node;
}

function frame(src, tag, ratio) {
  const image = element("img", { src, alt: "" });
  const node = element("span", { className: "frame" }, image, element("span", { className: "rank" }, tag));
  const shape = (ratio) => Object.assign(node.style, { aspectRatio: ratio, width: `${100 * Math.min(1, ratio)}%` });
  shape(ratio ?? 1);
  if (!ratio) image.onload = () => shape(image.naturalWidth / image.naturalHeight);
  image.onerror = async () => {
    const reason = ratio ? await ask(src).then(() => "", ({ message }) => message) : "the browser cannot show this format";
    node.replaceWith(element("span", { className: "missing" }, element("b", {}, "No picture"), reason));
  };
  return node;
}
