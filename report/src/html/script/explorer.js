// The map's state, and what pointer and keys do to it.

/** @type {Record<string, Place | undefined>} */
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/**
 * The transport with a fault, or else with the most bytes.
 * @param {HostPair[]} pairs
 */
function transportsOf(pairs) {
  /** @type {Map<Transport, Traffic>} */
  const totals = new Map();
  for (const { transport, traffic } of pairs) {
    const known = totals.get(transport);
    totals.set(transport, known ? sum(known, traffic) : traffic);
  }
  const ordered = [...totals].sort(
    ([, one], [, other]) =>
      other.fault - one.fault || Number(other.unobserved) - Number(one.unobserved) || other.bytes - one.bytes,
  );
  return { all: [...totals.keys()], first: ordered[0][0] };
}

class Explorer {
  /**
   * @param {Overview} overview
   * @param {Address} address
   */
  constructor(overview, address) {
    const [bytes, slowness, dscp] = [bytesMeasure(), slownessMeasure(), dscpMeasure(usualDscps(overview.pairs))];
    this.overview = overview;
    this.address = address;
    this.transports = transportsOf(overview.pairs);
    this.levels = new Levels(overview, this.transports.first);
    const shown = this.levels.pairs.map((pair) => pair.traffic);
    const hasSlow = shown.some((traffic) => traffic.fault === SLOW);
    this.measures = [bytes, slowness, dscp];
    this.firstMeasure = shown.some(dscp.weight) ? dscp : hasSlow ? slowness : bytes;
    this.measure = this.firstMeasure;
    /** From the whole job to what is shown. */
    this.path = [this.levels.top];
    /** Of the cursor. @type {Place | undefined} */
    this.place = undefined;
    /** @type {Grid | undefined} */
    this.grid = undefined;
    /** What the latest address asks for. It supersedes one that still waits for its links. @type {URLSearchParams | undefined} */
    this.asked = undefined;

    offer("measures", this.measures, ({ name }) => name, (measure) => {
      this.measure = measure;
      this.show(this.path);
      address.moved(0);
    });
    offer("transports", this.transports.all, String, (transport) => {
      const levels = 1 - this.path.length;
      this.levels = new Levels(overview, transport);
      this.show([this.levels.top]);
      address.moved(levels);
    });
    this.listen();
  }

  get view() {
    return this.path[this.path.length - 1];
  }

  /** For the address: all that is not as the page starts. */
  parts() {
    const { levels, measure } = this;
    return [
      ...(levels.transport === this.transports.first ? [] : [["transport", levels.transport]]),
      ...(measure === this.firstMeasure ? [] : [["measure", measure.name]]),
      ...stepsOf(this.path),
    ];
  }

  /**
   * @param {URLSearchParams} asked
   * @param {boolean} keepsMeasure
   */
  async restore(asked, keepsMeasure) {
    const { all, first } = this.transports;
    const transport = all.find((it) => it === asked.get("transport")) ?? first;
    const levels = transport === this.levels.transport ? this.levels : new Levels(this.overview, transport);
    this.asked = asked;
    const path = await levels.follow(asked);
    if (asked !== this.asked) {
      return;
    }
    if (!keepsMeasure) {
      this.measure = this.measures.find(({ name }) => name === asked.get("measure")) ?? this.firstMeasure;
    }
    this.levels = levels;
    part("explorer").hidden = false;
    part("map-missing").hidden = true;
    this.show(path);
  }

  listen() {
    const grid = part("grid");
    grid.addEventListener("mousemove", (event) => this.point(this.grid?.placeOf(event) ?? this.place));
    grid.addEventListener("click", (event) => this.openAt(this.grid?.placeOf(event)));
    // A click must find the map where the button went down.
    grid.addEventListener("focus", () => grid.matches(":focus-visible") && this.grid?.follow());
    grid.addEventListener("keydown", (event) => hasModifier(event) || this.pressed(event));
    addEventListener("keydown", (event) => {
      if (event.key === "Escape" && this.path.length > 1) {
        this.go(this.path.slice(0, -1));
      }
    });
    new ResizeObserver(() => this.grid?.centre()).observe(part("explorer"));
  }

  /** @param {KeyboardEvent} event */
  pressed(event) {
    const [row, column] = this.place ?? [0, 0];
    const arrow = event.key === "Home" ? [0, LABEL - column] : ARROWS[event.key];
    if (arrow) {
      event.preventDefault();
      /** @type {Place} */
      const place = [row + arrow[0], column + arrow[1]];
      this.point(hasPlace(this.view, place) ? place : this.place);
      this.grid?.follow();
    } else if (event.key === "Enter" || event.key === " ") {
      event.preventDefault();
      this.openAt(this.place);
    }
  }

  /**
   * Where the cursor starts: on the cell that was opened last, or on the worst of a blamed host, or on the worst.
   * @returns {Place | undefined}
   */
  start() {
    const { opened, cells, rows, columns } = this.view;
    const worst = opened ? [opened] : worstFirst([...cells.values()], this.measure);
    const cell = worst.find((it) => rows[it.row].blamed || columns[it.column].blamed) ?? worst[0];
    return cell && [cell.row, cell.column];
  }

  /** @param {Place | undefined} place */
  point(place) {
    if (place && String(place) === String(this.place)) {
      return;
    }
    this.place = place;
    this.grid?.point(place);
    part("readout").replaceChildren(...(place ? readout(this.view, place, this.levels.transport, this.measures) : []));
  }

  /** @param {Place | undefined} place */
  async openAt(place) {
    if (!place) {
      return;
    }
    const { view, path, levels } = this;
    const [row, column] = [view.rows[place[0]], view.columns[place[1]]];
    const cell = cellAt(view, place);
    const { range } = labelAt(view, place) ?? {};
    if (range && range[1] - range[0] === 1) {
      this.openHost(range[0]);
    } else if (range || (cell && view.level === "blocks")) {
      view.opened = cell;
      const [from, to] = [row?.range ?? wholeRange(view.rows), column?.range ?? wholeRange(view.columns)];
      this.go([...path, levels.block(view, from, to)]);
    } else if (cell && view.level === "ranks") {
      view.opened = cell;
      this.go(path);
      part("links").scrollIntoView({ block: "nearest" });
    } else if (cell) {
      await this.openPair(cell.pairs[0]);
    }
  }

  /**
   * It takes the place of another host, so that there is one way up.
   * @param {number} host
   */
  openHost(host) {
    const above = this.path.filter(({ level }) => level === "blocks" || level === "hosts");
    above[above.length - 1].opened = undefined;
    this.go([...above, this.levels.host(host)]);
  }

  /** @param {HostPair} pair */
  async openPair(pair) {
    const { path, view } = this;
    const below = await this.levels.pair(pair);
    // The user may have gone elsewhere while the links were unpacked.
    if (path === this.path) {
      view.opened = [...view.cells.values()].find((cell) => cell.pairs.includes(pair));
      this.go([...path, below]);
    }
  }

  /**
   * Shows another level, and keeps the focus from being lost with the button that led there.
   * @param {View[]} path
   */
  go(path) {
    const [levels, before] = [path.length - this.path.length, this.view];
    this.show(path);
    if (this.view !== before) {
      part("map").scrollIntoView();
    }
    part("grid").focus({ preventScroll: true });
    this.grid?.follow();
    this.address.moved(levels);
  }

  /** @param {View[]} path */
  show(path) {
    this.path = path;
    if (this.view.level === "ranks") {
      this.view.opened ??= worstFirst([...this.view.cells.values()], this.measure)[0];
    }
    this.grid = this.draw();
    this.point(undefined);
    this.point(this.start());
    this.grid.centre();
  }

  draw() {
    const { view, measure, levels } = this;
    const scale = measure.scale([...view.cells.values()].map((cell) => cell.traffic));
    const grid = new Grid(view, measure, scale, levels.transport === "RDMA");
    choose("measures", measure.name);
    choose("transports", levels.transport);
    part("explorer").dataset.level = view.level;
    part("grid").replaceChildren(grid.gutter, grid.element);
    part("legend").replaceChildren(...legend(grid, scale));
    part("timed").textContent = view.level === "ranks" ? "" : timedWords(view.pairs);
    const above = this.path.slice(0, -1);
    const buttons = above.map(({ name }, depth) => button(name, () => this.go(above.slice(0, depth + 1))));
    const blocks = view.level === "blocks" ? ", in blocks" : "";
    part("path").replaceChildren(...buttons, html("strong", {}, view.name + blocks));
    part("worst").replaceChildren(...this.worst(scale));
    part("links").replaceChildren(...this.details());
    return grid;
  }

  /** Of the opened host, or of the opened pair of ranks. */
  details() {
    const { host, level, opened, missing } = this.view;
    const { transport } = this.levels;
    const left = `${count(missing, linkWords(transport).noun)} of these hosts left out to keep this page small.`;
    return [
      ...(host ? hostFacts(host) : []),
      ...(missing ? [html("p", { class: "left-out" }, left)] : []),
      ...(level === "ranks" && opened ? linkTable(opened, transport, this.measures, this.measure) : []),
    ];
  }

  /**
   * Above the level of ranks it lists pairs of hosts, also where the map shows blocks.
   * @param {Scale} scale
   */
  worst(scale) {
    const { view, measure } = this;
    if (view.level === "ranks") {
      const cells = worstFirst([...view.cells.values()], measure).slice(0, MOST_WORST);
      const entries = cells.map((cell) => ({ ...cell, open: () => this.openAt([cell.row, cell.column]) }));
      return worstTable(entries, view.cells.size, measure, scale);
    }
    const entries = worstFirst(view.pairs, measure)
      .slice(0, MOST_WORST)
      .map((pair) => ({ ...pair, name: pairName(this.overview.hosts, pair), open: () => this.openPair(pair) }));
    return worstTable(entries, view.pairs.length, measure, scale);
  }
}
