// Drawing a rectangle or a polygon on a slide, by mouse, pen or finger.

import { L } from "./leaflet.js";
import { ASKED } from "./outlines.js";

const NEAR_PX = 9;
const SKETCH = { ...ASKED, className: "sketch" };
const CORNER = { ...SKETCH, radius: 5, weight: 2, fill: true, fillColor: "#fff", fillOpacity: 1, className: "corner" };
const rounded = ({ lng, lat }) => [Math.round(lng), Math.round(lat)];

export class Drawing {
  #tool = null;
  #corners = [];
  #pointer = null;

  /** `onDrawn` gets {box} or {polygon}, in level-0 pixels. */
  constructor(map, onDrawn) {
    Object.assign(this, { map, onDrawn, sketch: L.layerGroup().addTo(map) });
    const node = map.getContainer();
    node.addEventListener("pointerdown", (event) => {
      if (this.#tool !== "rectangle" || event.button) return;
      node.setPointerCapture(event.pointerId);
      this.#corners = [map.mouseEventToLatLng(event)];
    });
    node.addEventListener("pointermove", (event) => {
      this.#pointer = map.mouseEventToLatLng(event);
      if (this.#corners.length) this.#draw();
    });
    node.addEventListener("pointerup", (event) => this.#endRectangle(map.mouseEventToLatLng(event)));
    map.on("click", ({ latlng }) => this.#addCorner(latlng));
  }

  /** Take up "rectangle" or "polygon", or with null, put the tool down. */
  use(tool) {
    this.#tool = tool;
    this.#corners = [];
    this.#draw();
    this.map.getContainer().classList.toggle("drawing", Boolean(tool));
    this.map.dragging[tool === "rectangle" ? "disable" : "enable"]();
    // The second click of a double click may come after the tool is put down.
    if (tool) this.map.doubleClickZoom.disable();
    else setTimeout(() => this.#tool || this.map.doubleClickZoom.enable(), 500);
  }

  undo() {
    this.#corners.pop();
    this.#draw();
  }

  /** Finish the polygon, if it has an area. */
  close() {
    if (this.#tool === "polygon" && this.#corners.length > 2) this.onDrawn({ polygon: this.#corners.map(rounded) });
  }

  #isNear(one, other) {
    return other && this.map.project(one).distanceTo(this.map.project(other)) < NEAR_PX;
  }

  #addCorner(position) {
    if (this.#tool !== "polygon") return;
    if (this.#isNear(position, this.#corners[0]) || this.#isNear(position, this.#corners.at(-1))) return this.close();
    this.#corners.push(position);
    this.#draw();
  }

  #endRectangle(position) {
    const start = this.#tool === "rectangle" && this.#corners.pop();
    if (!start) return;
    this.#draw();
    if (this.map.project(position).distanceTo(this.map.project(start)) < 2) return;
    const [x, y, right, bottom] = L.latLngBounds(start, position).toBBoxString().split(",").map(Math.round);
    this.onDrawn({ box: [x, y, Math.max(1, right - x), Math.max(1, bottom - y)] });
  }

  #draw() {
    this.sketch.clearLayers();
    if (!this.#corners.length) return;
    const points = [...this.#corners, this.#pointer ?? this.#corners[0]];
    if (this.#tool === "rectangle") return this.sketch.addLayer(L.rectangle(points, SKETCH));
    this.sketch.addLayer(L.polyline(points, SKETCH));
    for (const corner of this.#corners) this.sketch.addLayer(L.circleMarker(corner, CORNER));
  }
}
