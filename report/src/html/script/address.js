// Keeps the reader's place in the address, as in `#map&measure=DSCP&from=n3&to=n4&open=events`.
// Anybody can write an address, so its parts are only ever compared with names that the page has.

/**
 * What the browser keeps with an entry of its history.
 * @typedef {object} Visit
 * @property {number} descents How many of the entries before this one are each a level further up.
 * @property {number} top How far the page was scrolled.
 */

class Address {
  constructor() {
    const all = [...document.querySelectorAll("details")];
    /** All that opens and closes, and how the page starts. */
    this.folds = all.map((element, index) => ({ element, name: element.id || String(index), isOpen: element.open }));
    /** The id of the element that a link should show. */
    this.anchor = "";
    /** @type {Explorer | undefined} */
    this.map = undefined;
    /** The page is already where the browser's history has been asked to go. */
    this.isRewinding = false;
    /** How far the map has gone down, or else up, in the meantime. */
    this.levelsSince = 0;
    this.isWriteDue = false;
  }

  /** @returns {Visit | undefined} */
  get visit() {
    return history.state ?? undefined;
  }

  /** Goes to the place in the address, and from then on keeps the two alike. */
  async start() {
    // The browser would scroll before the map is drawn.
    history.scrollRestoration = "manual";
    addEventListener("popstate", () => this.travelled());
    document.addEventListener("click", (event) => this.clicked(event));
    await this.restore();
    addEventListener("scrollend", () => this.writeSoon());
    document.addEventListener("toggle", () => this.writeSoon(), true);
  }

  /** @param {boolean} keepsChoices Only the level changes, as when going back. */
  async restore(keepsChoices = false) {
    const { visit } = this;
    const [anchor, ...rest] = location.hash.slice(1).split("&");
    const asked = new URLSearchParams(rest.join("&"));
    this.anchor = document.getElementById(anchor) ? anchor : "";
    if (!keepsChoices) {
      const [open, closed] = ["open", "closed"].map((key) => new Set(asked.get(key)?.split(".")));
      for (const { element, name, isOpen } of this.folds) {
        element.open = isOpen ? !closed.has(name) : open.has(name);
      }
    }
    await this.map?.restore(asked, keepsChoices);
    if (typeof visit?.top === "number") {
      scrollTo(0, visit.top);
    } else {
      this.reveal();
    }
  }

  async travelled() {
    if (this.isRewinding) {
      const levels = this.levelsSince;
      [this.isRewinding, this.levelsSince] = [false, 0];
      this.moved(levels);
    } else {
      // An address that was typed has no visit yet.
      await this.restore(Boolean(this.visit));
      this.write();
    }
  }

  /**
   * A link within the page must not lose the rest of the address.
   * @param {MouseEvent} event
   */
  clicked(event) {
    const target = /** @type {Element} */ (event.target);
    const href = target.closest("a")?.getAttribute("href");
    if (href?.startsWith("#") && !hasModifier(event)) {
      event.preventDefault();
      this.write();
      const isNew = this.anchor !== href.slice(1);
      this.anchor = href.slice(1);
      this.reveal()?.focus({ preventScroll: true });
      this.write(isNew ? 0 : undefined);
    } else if (target.closest("summary")) {
      this.anchor = target.closest("section")?.id ?? "";
    }
  }

  reveal() {
    const element = document.getElementById(this.anchor);
    element?.parentElement?.closest("details")?.toggleAttribute("open", true);
    element?.scrollIntoView();
    if (this.anchor === "map") {
      this.map?.grid?.follow(false);
    }
    if (element && element.tabIndex < 0) {
      // So that Tab goes on from there.
      element.tabIndex = -1;
    }
    return element;
  }

  /**
   * The map has changed. Each level down is an entry of the history, so that Back goes up.
   * @param {number} levels How many it has gone down, or else up.
   */
  moved(levels) {
    const descents = this.visit?.descents ?? 0;
    this.anchor = "map";
    if (this.isRewinding) {
      this.levelsSince += levels;
    } else if (levels < 0 && -levels <= descents) {
      this.isRewinding = true;
      history.go(levels);
    } else {
      this.write(levels > 0 ? descents + 1 : undefined, levels < 0);
    }
  }

  /** Many folds may change at once, and a browser limits how often the address may. */
  writeSoon() {
    if (!this.isWriteDue) {
      this.isWriteDue = true;
      setTimeout(() => {
        this.isWriteDue = false;
        this.write();
      });
    }
  }

  fragment() {
    const parts = new URLSearchParams(this.map?.parts());
    const changed = this.folds.filter(({ element, isOpen }) => element.open !== isOpen);
    for (const key of ["open", "closed"]) {
      const names = changed.filter(({ isOpen }) => isOpen === (key === "closed")).map(({ name }) => name);
      if (names.length) {
        parts.append(key, names.join("."));
      }
    }
    return String(parts) ? `#${this.anchor}&${parts}` : `#${this.anchor}`;
  }

  /**
   * @param {number} [descents] Makes a new entry with so many.
   * @param {boolean} [hasJumped] The entries before this one are no longer the levels above it.
   */
  write(descents, hasJumped) {
    if (this.isRewinding) {
      return;
    }
    const fragment = this.fragment();
    const url = fragment === "#" ? location.href.split("#")[0] : fragment;
    const visit = { descents: descents ?? (hasJumped ? 0 : (this.visit?.descents ?? 0)), top: scrollY };
    try {
      history[descents === undefined ? "replaceState" : "pushState"](visit, "", url);
    } catch {
      // A page that is shown inside another, as in a ticket's preview, may have no address.
    }
  }
}
