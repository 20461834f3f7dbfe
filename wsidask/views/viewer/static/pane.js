// One slide on the screen: its pixels, scale bar, overview and similarity map. It holds no state of the page's.

import { explain, image } from "./cards.js";
import { $, sentence, show } from "./dom.js";
import { bounds, L, slideMap, slideTiles } from "./leaflet.js";
import { address } from "./server.js";

export class Pane {
  #slide = null;
  #slideMpp = 1;
  #isPlacing = false;
  #tiles = null;
  #similarity = null;

  /** `onMoved` gets the centre and the µm to a screen pixel, when the user has changed them. */
  constructor(node, onMoved) {
    node.append($("pane").content.cloneNode(true));
    this.node = node;
    this.map = slideMap(this.part("map"));
    this.map.on("moveend", () => {
      const { lng, lat } = this.map.getCenter();
      if (this.#slide && !this.#isPlacing) onMoved([lng, lat], this.#slideMpp / 2 ** this.map.getZoom());
    });
    this.map.on("move", () => this.#locate());
    this.part("overview").onclick = ({ clientX, clientY }) => {
      const { x, y, width } = this.part("overview").firstChild.getBoundingClientRect();
      const position = [clientY - y, clientX - x].map((offset) => (offset * this.#slide.width_px) / width);
      this.map.panTo(position, { animate: false });
    };
  }

  part(name) {
    return this.node.querySelector(`.${name}`);
  }

  /** Show a slide, or with null, a message in its place. */
  open(slide, message) {
    const shown = slide?.state === "failed" ? null : slide;
    const facts = Object.entries(slide?.metadata ?? {}).filter(([, value]) => value !== null);
    this.part("title").textContent = slide?.name ?? "";
    this.part("about").textContent = [...facts.map((fact) => fact.join(": ")), slide?.reason]
      .filter(Boolean)
      .join(" · ");
    show(this.part("blank"), shown ? "" : slide ? `This slide could not be indexed: ${slide.reason}` : message);
    const pixels = (of) => of && [of.slide_id, of.revision, of.width_px, of.height_px].join();
    const isNew = pixels(shown) !== pixels(this.#slide);
    this.#slide = shown;
    this.part("gauge").hidden ||= !shown;
    if (!isNew) return;
    this.#tiles?.remove();
    this.#tiles = shown && slideTiles(shown);
    this.#tiles?.on("tileerror", ({ tile }) =>
      explain(tile, (reason) => tile.isConnected && this.say(`No picture: ${reason}`)),
    );
    this.say("");
    const overview = shown && address("picture", { slide: shown.slide_id, px: 260, revision: shown.revision });
    this.part("overview").firstChild.replaceWith(overview ? image(overview, () => {}) : new Image());
  }

  say(text) {
    show(this.part("hint"), sentence(text));
  }

  /** The µm to a screen pixel at which a box, or all of the slide, fills the pane. */
  fitting(box, slideMpp) {
    const [, , width, height] = box ?? [0, 0, this.#slide.width_px, this.#slide.height_px];
    const { clientWidth, clientHeight } = this.part("map");
    return (slideMpp ?? 1) * Math.max(width / (clientWidth || 1), height / (clientHeight || 1)) * (box ? 1.3 : 1.04);
  }

  /** Look at a place. A slide of unknown resolution is taken to have 1 µm/px, and gets no scale bar. */
  look({ box, centre }, mpp, slideMpp) {
    const [x, y, width, height] = box ?? [0, 0, this.#slide.width_px, this.#slide.height_px];
    const position = centre ? [centre[1], centre[0]] : [y + height / 2, x + width / 2];
    this.#slideMpp = slideMpp ?? 1;
    const zoom = Math.log2(this.#slideMpp / mpp);
    this.#isPlacing = true;
    this.map.invalidateSize({ pan: false });
    const offset = this.map.project(position).distanceTo(this.map.project(this.map.getCenter()));
    if (offset > 1 || Math.abs(zoom - this.map.getZoom()) > 1e-6) this.map.setView(position, zoom, { reset: true });
    this.#isPlacing = false;
    this.#tiles.addTo(this.map);
    this.#locate();
    this.part("gauge").hidden = !slideMpp;
    const decade = 10 ** Math.floor(Math.log10(130 * mpp));
    const microns = decade * ([5, 2].find((step) => step * decade <= 130 * mpp) ?? 1);
    this.part("power").textContent = `${+(10 / mpp).toPrecision(2)}×`;
    this.part("length").textContent = microns >= 1000 ? `${microns / 1000} mm` : `${+microns.toPrecision(1)} µm`;
    this.part("length").style.width = `${microns / mpp}px`;
  }

  /** Lay a similarity map over the slide, or with null, take it off. */
  overlay(similarity, legend) {
    this.#similarity?.remove();
    this.part("legend").hidden = !similarity;
    if (!similarity) return;
    this.part("legend").lastChild.textContent = legend;
    this.#similarity = L.imageOverlay(similarity.url, bounds([0, 0, 0, 0]), { opacity: 0.5, className: "similarity" })
      .on("load", ({ target }) => {
        const { naturalWidth, naturalHeight } = target.getElement();
        target.setBounds(bounds([0, 0, naturalWidth * similarity.cellPx, naturalHeight * similarity.cellPx]));
      })
      .addTo(this.map);
  }

  /** Show where the view lies on the slide, unless all of the slide is in it. */
  #locate() {
    if (!this.#slide) return;
    const [view, { width_px: width, height_px: height }] = [this.map.getBounds(), this.#slide];
    this.part("overview").hidden = view.pad(0.05).contains(bounds([0, 0, width, height]));
    const margins = [
      view.getSouth() / height,
      1 - view.getEast() / width,
      1 - view.getNorth() / height,
      view.getWest() / width,
    ];
    this.part("overview").lastChild.style.inset = margins.map((share) => `${100 * Math.max(0, share)}%`).join(" ");
  }
}
