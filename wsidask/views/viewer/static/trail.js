// What the page shows. The browser's history holds a copy, so Back, Forward and a reload bring it back.

export let state = { slide: null, box: null, view: null, query: null, search: null, tile: null, settings: null };

/** Change what is shown, as a step that Back undoes. */
export const step = (changes) => record("pushState", changes);

/** Change what is shown, within the present step. */
export const amend = (changes) => record("replaceState", changes);

/** Take up the step that the browser is at. An address that was typed names only a slide. */
export function resume() {
  const typed = new URLSearchParams(location.hash.replace(/[+&]/g, encodeURIComponent).replace("#", "slide="));
  amend(history.state ?? { slide: typed.get("slide"), box: null, view: null, tile: null });
}

function record(how, changes) {
  state = { ...state, ...changes };
  history[how](state, "", document.baseURI + (state.slide ? `#${encodeURIComponent(state.slide)}` : "")); // Without the token.
}
