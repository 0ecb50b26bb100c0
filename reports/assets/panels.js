// Keeps each panel's chart, SQL and downloads in step with the controls and the window.

const MOST_SVG_ROWS = 4000; // past this, a canvas draws much faster
const FACET_GAP = 22;
const LOG_ERRORS_ONLY = 1; // Vega warns of every empty dataset

/** Returns a copy of the specification that fills `available` pixels, or as few as it can be read in. */
function fitted(spec, available) {
  const copy = structuredClone(spec);
  const width = Math.min(Math.max(available, copy.usermeta.minWidth), copy.usermeta.maxWidth ?? Infinity);
  copy.params.find(({ name }) => name === "full_width").value = width;
  if (copy.facet) {
    copy.columns = Math.max(1, Math.floor((width - 3 * FACET_GAP) / (copy.spec.width + FACET_GAP)));
  } else {
    for (const view of copy.vconcat ?? [copy]) view.width = width;
  }
  return copy;
}

/** Vega links to a legend's gradient by the page's whole address, which breaks in a folder such as "report (1)". */
function shortenGradientLinks(stage) {
  for (const mark of stage.querySelectorAll('[fill^="url("]')) {
    mark.setAttribute("fill", `url(#${mark.getAttribute("fill").split("#").pop()}`);
  }
}

class Panel {
  constructor(element) {
    Object.assign(this, page.panels[element.dataset.panel], { element });
    this.stage = element.querySelector(".chart");
    this.message = element.querySelector(".message");
    element.addEventListener("click", ({ target }) => this.act(target.dataset));
    if (this.stage) new ResizeObserver(() => this.refresh()).observe(element);
  }

  /** Draws until the panel shows the latest state. Changes that come meanwhile are drawn once, together. */
  async refresh() {
    this.stale = true;
    if (this.element.ariaBusy === "true" && this.started) return;
    this.started = true;
    this.element.ariaBusy = "true";
    try {
      while (this.stale) {
        this.stale = false;
        await this.draw();
      }
    } catch (error) {
      this.say(`This could not be drawn: ${error.message}`);
      console.error(error);
    }
    this.element.ariaBusy = "false";
  }

  async draw() {
    const values = state;
    const queries = this.queries.filter((query) => holds(query.when, values));
    const sql = queries.map(sqlFor);
    const variant = this.variants?.find(({ when }) => holds(when, values));
    const params = Object.fromEntries((variant?.spec.params ?? [])
      .map(({ name }) => [name, values[name]])
      .filter(([, value]) => value !== undefined));
    const layout = JSON.stringify([this.variants?.indexOf(variant), this.element.clientWidth]);
    const content = JSON.stringify([layout, sql, params]);
    if (content === this.content) return;

    const results = await Promise.all(queries.map((query) => fetchRows(query, values)));
    this.results = new Map(queries.map(({ name }, index) => [name, results[index]]));
    for (const block of this.element.querySelectorAll("[data-query]")) {
      const index = queries.findIndex(({ name }) => name === block.dataset.query);
      block.hidden = index < 0;
      if (block.matches(".query")) block.querySelector("code").textContent = sql[index];
    }
    if (variant) {
      await (layout === this.layout ? this.update(params) : this.embed(variant.spec, params));
      shortenGradientLinks(this.stage);
      this.say(this.results.get(this.queries[0].name)?.rows.length ? "" : this.empty);
    }
    Object.assign(this, { layout, content });
  }

  /** Vega marks the rows that it is given, so it gets copies. */
  datasets() {
    return new Map(Array.from(this.results, ([name, { rows }]) => [name, rows.map((row) => ({ ...row }))]));
  }

  async embed(template, params) {
    const spec = fitted(template, this.element.clientWidth);
    const datasets = this.datasets();
    spec.datasets = { ...spec.datasets, ...Object.fromEntries(datasets) };
    for (const param of spec.params ?? []) if (param.name in params) param.value = params[param.name];
    const renderer = [...datasets.values()].flat().length > MOST_SVG_ROWS ? "canvas" : "svg";
    this.stage.style.minHeight = `${this.stage.offsetHeight}px`; // or the page jumps while it is empty
    this.embedded?.finalize();
    this.embedded = await vegaEmbed(this.stage, spec, { actions: false, renderer, logLevel: LOG_ERRORS_ONLY });
    this.stage.style.minHeight = "";
    this.view = this.embedded.view;
    this.view.addEventListener("click", (_, item) => {
      if (this.clicks.length && this.clicks.every((name) => item?.datum?.[name] !== undefined)) {
        choose(Object.fromEntries(this.clicks.map((name) => [name, item.datum[name]])));
      }
    });
  }

  async update(params) {
    for (const [name, rows] of this.datasets()) this.view.data(name, rows);
    for (const [name, value] of Object.entries(params)) this.view.signal(name, value);
    await this.view.resize().runAsync();
  }

  say(text) {
    this.message.textContent = text;
    this.element.classList.toggle("is-empty", Boolean(text));
  }

  async act({ action, query }) {
    const name = `${page.stem}-${this.element.dataset.panel}`;
    if (action === "sql") {
      const sql = this.element.querySelector(".sql");
      sql.hidden = !sql.hidden;
      this.element.querySelector("[data-action=sql]").ariaExpanded = String(!sql.hidden);
    } else if (action === "csv") {
      const suffix = query === "rows" ? "" : `-${query}`;
      save(new Blob([toCsv(this.results.get(query))], { type: "text/csv" }), `${name}${suffix}.csv`);
    } else if (action) {
      save(await toImage(this.view, action), `${name}.${action}`);
    }
  }
}

const panels = Array.from(document.querySelectorAll("[data-panel]"), (element) => new Panel(element));

function refreshPanels() {
  for (const panel of panels) panel.refresh();
}

showControls();
refreshPanels();
