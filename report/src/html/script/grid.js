// Draws a view as SVG. All cells of one shade are one path, so that thousands are quick to draw.

/** @typedef {{ x: number, y: number, side: number }} Square */

const LONGEST_SIDE = 660;
/** Leaves room for the table of links. */
const LONGEST_SIDE_OF_RANKS = 400;
const SMALLEST_CELL = 6;
/** Cells shrink to fit a narrow window, but not below this. */
const FINGERTIP = 24;
const LARGEST_CELL = 72;
/** A cell of this size has room for its figure. */
const ROOMY_CELL = 48;
const LABEL_HEIGHT = 10;
const LETTER_WIDTH = 7;
const LONGEST_LABEL = 24;
const CAPTION = 20;
/** On these shades, text in the background colour is the most legible. */
const STRONG = ["amount-4", "amount-5", "alarm-2", "alarm-3", "alarm-4"];
const FAULTY = shade("stalled or failed", "crossed-edge", "crossed");
const BLIND = shade("the sender's peers are unobserved", "hatched");

/**
 * @param {string} layer
 * @param {Square} square
 */
function outline(layer, { x, y, side }) {
  // In a roomy cell a mark moves aside for the figure.
  const isRoomy = side >= ROOMY_CELL;
  if (layer === "dotted") {
    const radius = Math.min(side / 5, 3);
    const [left, middle] = isRoomy ? [x + 6, y + 9] : [x + side / 2 - radius, y + side / 2];
    return `M${left} ${middle}a${radius} ${radius} 0 1 1 0 0.01z`;
  }
  if (layer.startsWith("crossed")) {
    const arm = isRoomy ? 12 : side * 0.6;
    const [left, top] = isRoomy ? [x + side - 18, y + 6] : [x + side * 0.2, y + side * 0.2];
    return `M${left} ${top}l${arm} ${arm}m0 ${-arm}l${-arm} ${arm}`;
  }
  return `M${x} ${y}h${side}v${side}h${-side}z`;
}

/** @param {string[]} layers */
function swatch(layers) {
  const square = { x: 0.5, y: 0.5, side: 13 };
  const paths = layers.map((layer) => svg("path", { class: layer, d: outline(layer, square) }));
  return svg("svg", { "aria-hidden": "true" }, ...paths);
}

/** @param {Party} party */
function label({ name, blamed }) {
  // Hosts differ at the end of their names.
  const short = name.length > LONGEST_LABEL ? `…${name.slice(1 - LONGEST_LABEL)}` : name;
  return blamed ? `▸ ${short}` : short;
}

/**
 * The indexes whose labels fit without touching: first the blamed, then others at even steps.
 * @param {Axis} axis
 * @param {number} pitch
 */
function labelled(axis, pitch) {
  const apart = Math.ceil(LABEL_HEIGHT / pitch);
  const indexes = [...axis.keys()];
  const blamed = indexes.filter((index) => axis[index].blamed);
  /** @type {number[]} */
  const kept = [];
  for (const index of [...blamed, ...indexes.filter((index) => index % apart === 0)]) {
    if (kept.every((other) => Math.abs(other - index) >= apart)) {
      kept.push(index);
    }
  }
  return kept;
}

class Grid {
  /**
   * @param {View} view
   * @param {Measure} measure
   * @param {Scale} scale
   * @param {boolean} showsBlind
   */
  constructor(view, measure, scale, showsBlind) {
    /** @param {Axis} axis */
    const widthOf = (axis) => Math.max(0, ...axis.map((it) => label(it).length)) * LETTER_WIDTH;
    const longer = Math.max(view.rows.length, view.columns.length);
    this.view = view;
    const side = view.level === "ranks" ? LONGEST_SIDE_OF_RANKS : LONGEST_SIDE;
    // Each of one host's peers has its label, however many there are.
    const smallest = view.host ? LABEL_HEIGHT + 4 : SMALLEST_CELL;
    this.labelWidth = CAPTION + widthOf(view.rows) + 4;
    const room = (part("explorer").clientWidth - this.labelWidth - 5) / view.columns.length;
    const pitch = Math.min(LARGEST_CELL, side / longer, Math.max(room, FINGERTIP));
    this.pitch = Math.max(smallest, Math.floor(pitch));
    this.isUpright = widthOf(view.columns) <= this.pitch;
    this.left = 2;
    this.top = CAPTION + (this.isUpright ? 12 : widthOf(view.columns)) + 6;
    this.width = view.columns.length * this.pitch;
    this.height = view.rows.length * this.pitch;
    /** Those that were drawn. @type {Set<Shade>} */
    this.shades = new Set();
    this.cursor = svg("path", { class: "cursor" });
    /** Of the cursor. @type {Place | undefined} */
    this.place = undefined;
    /** @type {Map<EventTarget | null, Place>} */
    this.labelPlaces = new Map();

    const [width, height] = [this.left + this.width + 3, this.top + this.height + 3];
    const ground = { x: this.left - 0.5, y: this.top - 0.5, width: this.width + 1, height: this.height + 1 };
    this.element = svg(
      "svg",
      { width, height, viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" },
      svg("rect", { class: "ground", ...ground }),
      ...(showsBlind ? this.blindRows() : []),
      ...this.cells(scale),
      ...this.figures(measure, scale),
      ...this.columnLabels(),
      this.cursor,
    );
    /** The rows' labels, which stay while the cells scroll sideways. */
    this.gutter = svg(
      "svg",
      { class: "gutter", width: this.labelWidth, height, viewBox: `0 0 ${this.labelWidth} ${height}`, "aria-hidden": "true" },
      ...this.rowLabels(),
    );
    if (view.level === "ranks" && view.opened) {
      const square = this.square(view.opened.row, view.opened.column);
      this.element.append(svg("path", { class: "chosen", d: outline("", square) }));
    }
  }

  /**
   * @param {number} row
   * @param {number} column
   * @returns {Square}
   */
  square(row, column) {
    const gap = this.pitch >= 20 ? 1 : 0.5;
    const [x, y] = [this.left + column * this.pitch, this.top + row * this.pitch];
    return { x: x + gap, y: y + gap, side: this.pitch - 2 * gap };
  }

  /**
   * What is under a pointer.
   * @param {MouseEvent} event
   */
  placeOf(event) {
    const box = this.element.getBoundingClientRect();
    const index = (/** @type {number} */ offset) => Math.max(LABEL, Math.floor(offset / this.pitch));
    const isInGutter = this.gutter.contains(/** @type {Node} */ (event.target));
    /** @type {Place} */
    const under = [index(event.clientY - box.top - this.top), isInGutter ? LABEL : index(event.clientX - box.left - this.left)];
    // A label may be wider than its row.
    const place = this.labelPlaces.get(event.target) ?? under;
    return hasPlace(this.view, place) ? place : undefined;
  }

  /** @param {Place | undefined} place */
  point(place) {
    this.place = place;
    const [row, column] = place ?? [0, 0];
    const { x, y, side } = this.square(row, column);
    let path = outline("", { x: x - 1, y: y - 1, side: side + 2 });
    if (column === LABEL) {
      path = `M${CAPTION - 3} ${y - 2}H${this.labelWidth - 1}v${side + 4}H${CAPTION - 3}z`;
    } else if (row === LABEL) {
      path = `M${x - 1} ${CAPTION - 3}V${this.top - 2}h${side + 2}V${CAPTION - 3}z`;
    }
    this.cursor.setAttribute("d", place ? path : "");
    const holder = column === LABEL ? this.gutter : this.element;
    if (this.cursor.parentNode !== holder) {
      holder.append(this.cursor);
    }
    part("grid").classList.toggle("opens", Boolean(place && (cellAt(this.view, place) ?? labelAt(this.view, place))));
  }

  /** Scrolls sideways to the cursor or, before any cell has been opened, to a blamed host. */
  centre() {
    const { columns, opened } = this.view;
    const own = this.place?.[1] ?? 0;
    const blamed = opened || columns[own]?.blamed ? -1 : columns.findIndex((it) => it.blamed);
    const { x, side } = this.square(0, blamed < 0 ? own : blamed);
    const frame = part("grid");
    frame.scrollLeft = x + side / 2 - (frame.clientWidth - this.labelWidth) / 2;
  }

  /**
   * Scrolls as little as brings the cursor into view, clear of the labels and the readout.
   * @param {boolean} isSidewaysToo
   */
  follow(isSidewaysToo = true) {
    if (!this.place) {
      return;
    }
    const [frame, box] = [part("grid"), this.cursor.getBoundingClientRect()];
    /** @type {(from: number, to: number, first: number, last: number) => number} */
    const beyond = (from, to, first, last) => Math.min(0, from - first - 8) || Math.max(0, to - last + 8);
    if (isSidewaysToo && this.place[1] !== LABEL) {
      const { left, right } = frame.getBoundingClientRect();
      frame.scrollLeft += beyond(box.left, box.right, left + this.labelWidth, right);
    }
    const readout = part("readout");
    const covered = parseFloat(getComputedStyle(readout).top) + readout.offsetHeight;
    scrollBy(0, beyond(box.top, box.bottom, covered, innerHeight));
  }

  /** A blank cell in such a row does not mean that nothing was sent. */
  blindRows() {
    const rows = [...this.view.rows.keys()].filter((row) => this.view.rows[row].blind);
    return rows.map((row) => {
      this.shades.add(BLIND);
      const place = { x: this.left, y: this.top + row * this.pitch };
      return svg("rect", { class: "hatched", ...place, width: this.width, height: this.pitch });
    });
  }

  /** @param {Scale} scale */
  cells(scale) {
    /** @type {Map<Shade, Square[]>} */
    const squares = new Map([...scale.shades, FAULTY].map((shade) => [shade, []]));
    for (const { row, column, traffic } of this.view.cells.values()) {
      for (const shade of traffic.fault && traffic.fault !== SLOW ? [scale.of(traffic), FAULTY] : [scale.of(traffic)]) {
        squares.get(shade)?.push(this.square(row, column));
        this.shades.add(shade);
      }
    }
    return [...squares].flatMap(([shade, all]) =>
      shade.layers.map((layer) => {
        const outlines = all.map((square) => outline(layer, square));
        return svg("path", { class: layer, d: outlines.join("") });
      }),
    );
  }

  /**
   * @param {Measure} measure
   * @param {Scale} scale
   */
  figures(measure, scale) {
    const cells = this.pitch >= ROOMY_CELL + 2 ? [...this.view.cells.values()] : [];
    return cells.map(({ row, column, traffic }) => {
      const { x, y, side } = this.square(row, column);
      const { layers } = scale.of(traffic);
      const strong = STRONG.includes(layers[0]) ? "on-strong" : "";
      const ground = layers.includes("hatched") ? "on-hatch" : strong;
      const place = { x: x + side / 2, y: y + side / 2 };
      return svg("text", { class: `figure ${ground}`, ...place }, measure.figure(traffic));
    });
  }

  /**
   * @param {Place} place
   * @param {Attributes} position
   */
  label(place, position) {
    const isRow = place[1] === LABEL;
    const party = isRow ? this.view.rows[place[0]] : this.view.columns[place[1]];
    const classes = [isRow ? "row" : "column", party.blamed && "blamed", party.range && "opens"];
    const text = svg("text", { class: classes.filter(Boolean).join(" "), ...position }, label(party));
    this.labelPlaces.set(text, place);
    return text;
  }

  rowLabels() {
    const labels = labelled(this.view.rows, this.pitch).map((row) => {
      const y = this.top + (row + 0.5) * this.pitch;
      return this.label([row, LABEL], { x: this.labelWidth - 3, y, "text-anchor": "end" });
    });
    return [...labels, this.caption("from", `translate(8 ${this.top + this.height / 2}) rotate(-90)`)];
  }

  columnLabels() {
    const labels = labelled(this.view.columns, this.pitch).map((column) => {
      const x = this.left + (column + 0.5) * this.pitch;
      const upright = { x, y: this.top - 10, "text-anchor": "middle" };
      const turned = { transform: `translate(${x} ${this.top - 5}) rotate(-90)` };
      return this.label([LABEL, column], this.isUpright ? upright : turned);
    });
    return [...labels, this.caption("to", `translate(${this.left + this.width / 2} 8)`)];
  }

  /**
   * One host's rows say the direction themselves.
   * @param {string} words
   * @param {string} transform
   */
  caption(words, transform) {
    return svg("text", { class: "caption", "text-anchor": "middle", transform }, this.view.host ? "" : words);
  }
}
