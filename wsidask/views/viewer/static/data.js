// What the page loads from the server, and when.

import { same } from "./dom.js";
import { load } from "./loading.js";
import { address, get, post, send } from "./server.js";
import { state, update } from "./state.js";

const MAX_PAGE = 1000;

/** The words and terms that hits and tables are limited to. */
export const narrowing = ({ filter: { q, where, narrow } }) => (narrow ? { q, where } : { q: "", where: [] });

function searchRequest(now) {
  if (!now.query) return null;
  const { k, per_slide } = now.options;
  const options = now.query.concept ? { k, per_slide } : { ...now.options, ...now.stated[now.query.slide] };
  return { ...options, ...narrowing(now), ...now.query };
}

/** The answer that the server has kept, or else a new one. */
async function answer(request, signal) {
  if (same(state.search?.request, request)) {
    const kept = await get("result", { search: state.search.name }, signal).catch((error) => {
      if (error.status !== 404) throw error;
    });
    if (kept) return kept;
    update({ answer: { ...state.answer, value: null } });
  }
  const found = await post("search", request, signal);
  if (!signal.aborted) update({ search: { request, name: found.search } });
  return found;
}

/** Use the answer's name. If the server has let that search go, make it again first. */
export async function withSearch(use) {
  const { request, name } = state.search;
  try {
    return await use(name);
  } catch (error) {
    if (error.status !== 404) throw error;
    const found = await post("search", request);
    if (same(state.search?.request, request)) {
      update({ search: { request, name: found.search }, answer: { value: found, error: null, busy: false } });
    }
    return use(found.search);
  }
}

async function similarity({ slide }, signal) {
  const response = await withSearch((search) => send(address("map", { search, slide }), { signal }));
  const bytes = new Uint8Array(await response.arrayBuffer());
  const url = `data:image/png;base64,${btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""))}`;
  return { url, cellPx: Number(response.headers.get("X-Cell-Px")) };
}

async function listing({ route, shown, uploads: _, ...asked }, signal) {
  const offsets = Array.from({ length: Math.ceil(shown / MAX_PAGE) }, (_, page) => page * MAX_PAGE);
  const page = (offset) => get(route, { ...asked, offset, limit: Math.min(MAX_PAGE, shown - offset) }, signal);
  const pages = await Promise.all(offsets.map(page));
  const rows = pages.flatMap(({ slides, revisions }) =>
    slides.map((slide) => ({ row: slide, revision: revisions ? revisions[slide.slide_id] : slide.revision })),
  );
  return { route, total: pages[0].total, rows };
}

const from = (route) => (values, signal) => get(route, values, signal);

load("archive", { request: () => ({}), load: from("archive") });
load("saved", { request: () => ({}), load: from("saved"), edited: true });
load("listing", {
  request: ({ tab, filter: { q, where }, caseWords, shown, uploads }) =>
    tab === "outside" ? { route: tab, q: caseWords, shown, uploads } : { route: "slides", q, where, shown },
  load: listing,
  lingers: true,
});
load("answer", { request: searchRequest, load: answer });
load("kept", { request: ({ review }) => review && { review }, load: from("review"), edited: true });
load("concept", {
  request: ({ query }) => query?.concept && { concept: query.concept },
  load: from("concept"),
  edited: true,
});

for (const side of ["left", "right"]) {
  load(`${side}Slide`, { request: (now) => now[side] && { slide: now[side].slide }, load: from("slide") });
  load(`${side}Map`, {
    request: ({ map, answer: { value: found }, [`${side}Slide`]: { value: slide } }) =>
      map && found && slide?.tiles && { slide: slide.slide_id, search: found.search },
    load: similarity,
  });
}
