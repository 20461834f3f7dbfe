// The open slide: panning, zooming, drawing and overlays.
// A Leaflet position is [y, x] in level-0 pixels, and zoom 0 shows those one to one.

import { leaflet as L } from "../leaflet/index.js";
import { $, address, ask, element, roundLength, show } from "./common.js";

window.L = L; // Leaflet.draw is a classic script that extends this global.
await new Promise((onload) => document.head.append(element("script", { src: "leaflet/leaflet-draw/leaflet.draw.js", onload })));

const TILE_PX = 512;
const ASKED = { color: "#1559c7", weight: 3, opacity: 1, fill: false };
const FOUND = { ...ASKED, color: "#00a344" };
const SEARCHED = { ...ASKED, weight: 2, dashArray: "5 5", className: "searched" };
const HINTS = {
  rectangle: "Drag over the tissue. Esc cancels.",
  polygon: "Click around the tissue, and on the first point to finish. Esc cancels.",
};
const bounds = ([x, y, width, height]) => L.latLngBounds([y, x], [y + height, x + width]);

const Tiles = L.TileLayer.extend({
  getTileUrl({ x, y, z }) {
    const side = this.options.tileSize * 2 ** -z;
    return address("picture", { slide: this.options.slide, box: [x * side, y * side, side, side], px: TILE_PX });
  },
});

export class Stage {
  slide = null;
  #zoomed = null;

  constructor(onDrawn, onMoved) {
    const crs = { ...L.CRS.Simple, transformation: new L.Transformation(1, 0, 1, 0) };
    this.map = L.map("map", { crs, zoomSnap: 0.25, maxZoom: 2, attributionControl: false, fadeAnimation: false });
    this.marks = L.layerGroup().addTo(this.map);
    this.tools = {
      rectangle: new L.Draw.Rectangle(this.map, { shapeOptions: ASKED, showArea: false }),
      polygon: new L.Draw.Polygon(this.map, {
        shapeOptions: ASKED,
        touchIcon: L.divIcon({ iconSize: [12, 12], className: "leaflet-div-icon leaflet-editing-icon" }),
      }),
    };
    for (const name of Object.keys(this.tools)) $(name).onclick = () => this.#pick(this.tools[name].enabled() ? null : name);
    this.map.on("draw:drawstart draw:drawstop", ({ type, layerType }) => {
      const drawing = type === "draw:drawstart";
      $(layerType).ariaPressed = drawing;
      show($("hint"), drawing ? HINTS[layerType] : "");
      this.map.doubleClickZoom[drawing ? "disable" : "enable"]();
    });
    document.addEventListener("keydown", ({ key }) => key === "Escape" && this.#pick(null));
    this.map.on("draw:created", ({ layer, layerType }) => {
      const [x, y, right, bottom] = layer.getBounds().toBBoxString().split(",").map(Math.round);
      const box = [x, y, Math.max(1, right - x), Math.max(1, bottom - y)];
      const polygon = layer.getLatLngs()[0].map(({ lat, lng }) => [lng, lat].map(Math.round));
      onDrawn(layerType === "rectangle" ? { box } : { polygon });
    });
    this.map.on("zoomanim", () => (this.#zoomed = new Promise((resolve) => this.map.once("zoomend", resolve))));
    this.map.on("moveend", () => onMoved(this.slide?.slide_id, [{ ...this.map.getCenter() }, this.map.getZoom()]));
    this.map.on("zoomend viewreset", () => this.#measure());
    this.map.on("move viewreset", () => this.#locate());
    $("overview").onclick = ({ clientX, clientY }) => {
      const { x, y, width } = $("overview").firstChild.getBoundingClientRect();
      this.map.panTo([clientY - y, clientX - x].map((offset) => (offset * this.slide.width_px) / width));
    };
    new ResizeObserver(() => this.map.invalidateSize({ debounceMoveend: true })).observe($("map"));
  }

  /** Wait for a zoom to end, since Leaflet drops a move that is asked for during one. It starts a frame late. */
  async rest() {
    await new Promise(requestAnimationFrame);
    await this.#zoomed;
  }

  close(message) {
    this.#pick(null);
    this.slide = null;
    this.tiles?.remove();
    this.overlay(null);
    this.marks.clearLayers();
    for (const id of ["title", "about"]) $(id).textContent = "";
    for (const id of ["rectangle", "polygon", "whole"]) $(id).disabled = true;
    show($("blank"), message);
  }

  /** Open a slide: at a view's centre and zoom, or around a box, or whole. */
  open(slide, box, view) {
    const { slide_id, width_px, height_px } = slide;
    const extent = bounds([0, 0, width_px, height_px]);
    const place = box ? bounds(box).pad(0.3) : extent;
    const move = (options) => (view ? this.map.setView(...view, options) : this.map.fitBounds(place, options));
    if (this.slide?.slide_id === slide_id) return move();
    this.close(slide.state === "failed" ? `This slide could not be indexed: ${slide.reason}` : "");
    this.describe(slide);
    if (slide.state === "failed") return;
    for (const id of ["rectangle", "polygon", "whole"]) $(id).disabled = !slide.tiles;
    const minZoom = Math.min(-1, Math.floor(Math.log2(300 / Math.max(width_px, height_px))));
    Object.assign(this.map.options, { minZoom });
    this.map.setMaxBounds(null).invalidateSize({ pan: false }); // The footer's height follows the metadata.
    move({ reset: true, animate: false }).setMaxBounds(extent.pad(1));
    const sharp = devicePixelRatio > 1 ? 1 : 0;
    const options = { slide: slide_id, bounds: extent, tileSize: TILE_PX >> sharp, minZoom, maxNativeZoom: -sharp };
    this.tiles = new Tiles("", options).addTo(this.map);
    this.tiles.once("tileerror", ({ tile }) =>
      ask(tile.src).catch(({ message }) => this.slide?.slide_id === slide_id && show($("hint"), `No picture: ${message}`)),
    );
    $("overview").firstChild.replaceWith(element("img", { alt: "", src: address("picture", { slide: slide_id, px: 260 }) }));
    this.#measure();
    this.#locate();
  }

  describe(slide) {
    this.slide = slide;
    const facts = Object.entries(slide.metadata).filter(([, value]) => value !== null);
    $("title").textContent = slide.slide_id;
    $("about").textContent = [...facts.map((fact) => fact.join(": ")), slide.reason].filter(Boolean).join(" · ");
  }

  /** Outline the query as drawn and as searched, if it lies on this slide, and the hits that do. */
  mark(query, answer) {
    this.marks.clearLayers();
    const id = this.slide?.slide_id;
    const add = (shape, text, className) => {
      const corner = [shape.getBounds().getSouth(), shape.getBounds().getCenter().lng];
      const tag = L.tooltip(corner, { content: element("span", {}, text), className, direction: "top", permanent: true, offset: [0, 6] });
      this.marks.addLayer(shape).addLayer(tag);
    };
    const still = { interactive: false };
    for (const { slide_id, rank, x, y, width, height } of answer?.hits ?? []) {
      if (slide_id === id) add(L.rectangle(bounds([x, y, width, height]), { ...FOUND, ...still }), `Hit ${rank}`, "tag");
    }
    if (!id || query?.slide !== id) return;
    if (answer && (query.box || query.polygon)) this.marks.addLayer(L.rectangle(bounds(answer.query.box), { ...SEARCHED, ...still }));
    if (query.box) add(L.rectangle(bounds(query.box), { ...ASKED, ...still }), "Query", "tag asked");
    if (query.polygon) add(L.polygon(query.polygon.map(([x, y]) => [y, x]), { ...ASKED, ...still }), "Query", "tag asked");
  }

  /** Lay a search's similarity map over the slide, or with null, take it off. */
  overlay(search) {
    this.similarity?.remove();
    $("legend").hidden = !(search && this.slide?.tiles);
    if ($("legend").hidden) return;
    const { slide_id, cell_px } = this.slide;
    const options = { opacity: 0.5, className: "similarity" };
    this.similarity = L.imageOverlay(address("map", { search, slide: slide_id }), bounds([0, 0, 0, 0]), options)
      .on("load", ({ target }) => {
        const { naturalWidth, naturalHeight } = target.getElement();
        target.setBounds(bounds([0, 0, naturalWidth * cell_px, naturalHeight * cell_px]));
      })
      .addTo(this.map);
  }

  #pick(name) {
    for (const tool of Object.values(this.tools)) tool.disable();
    show($("hint"), "");
    this.tools[name]?.enable();
  }

  /** Show where the view lies on the slide, unless all of the slide is in it. */
  #locate() {
    if (!this.slide) return;
    const [view, { width_px, height_px }] = [this.map.getBounds(), this.slide];
    $("overview").hidden = view.pad(0.05).contains(bounds([0, 0, width_px, height_px]));
    const margins = [view.getSouth() / height_px, 1 - view.getEast() / width_px, 1 - view.getNorth() / height_px, view.getWest() / width_px];
    $("overview").lastChild.style.inset = margins.map((share) => `${100 * Math.max(0, share)}%`).join(" ");
  }

  #measure() {
    $("gauge").hidden = !this.slide?.mpp;
    if ($("gauge").hidden) return;
    const mpp = this.slide.mpp / 2 ** this.map.getZoom();
    const [microns, name] = roundLength(150 * mpp);
    $("power").textContent = `${+(10 / mpp).toPrecision(2)}×`;
    $("bar").textContent = name;
    $("bar").style.width = `${microns / mpp}px`;
  }
}
