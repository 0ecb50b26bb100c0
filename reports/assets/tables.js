// Filters, sorts and selects the rows of a table. Its cells are written at build time, in the order of its data.

const PRINTED_WIDTH = 680; // pixels between the margins of A4 and Letter
const compareText = new Intl.Collator(undefined, { numeric: true }).compare;

class Rows {
  constructor(element) {
    this.table = element.querySelector("table");
    this.lines = Array.from(this.table.tBodies[0].rows);
    this.filter = element.querySelector("input[type=search]");
    this.isWanted = () => true;
    this.filter?.addEventListener("input", () => this.show());
  }

  /** Lets the headings sort the lines, and a click on a line set the controls in `clicks`. */
  bind(rows, clicks) {
    this.rows = rows;
    for (const button of this.table.querySelectorAll("[data-sort]")) {
      button.addEventListener("click", () => this.sort(button));
    }
    this.lines.forEach((line, index) => {
      if (!clicks.length) return;
      const select = () => choose(Object.fromEntries(clicks.map((name) => [name, rows[index][name]])));
      Object.assign(line, { tabIndex: 0, onclick: select, onkeydown: ({ key }) => key === "Enter" && select() });
    });
  }

  /** Missing values stay last, whichever way it sorts. */
  sort(button) {
    const heading = button.parentElement;
    const way = heading.ariaSort === "descending" ? 1 : -1;
    for (const other of heading.parentElement.cells) other.ariaSort = null;
    heading.ariaSort = way < 0 ? "descending" : "ascending";
    const values = this.rows.map((row) => row[button.dataset.sort]);
    const order = (a, b) => (a === null || b === null ? (a === null) - (b === null)
      : way * (typeof a === "string" ? compareText(a, b) : a - b));
    const places = Array.from(this.lines.keys()).sort((a, b) => order(values[a], values[b]));
    this.table.tBodies[0].append(...places.map((place) => this.lines[place]));
    this.table.parentElement.scrollTop = 0;
  }

  follow(query, clicks) {
    this.isWanted = (index) => query.matches.every((match) => accepts(match, this.rows[index][match.column], state));
    this.lines.forEach((line, index) => {
      line.classList.toggle("chosen", clicks.length > 0 && clicks.every((name) => this.rows[index][name] === state[name]));
    });
    this.show();
  }

  show() {
    const words = this.filter?.value.toLowerCase().split(/\s+/).filter(Boolean) ?? [];
    this.lines.forEach((line, index) => {
      line.hidden = !this.isWanted(index) || !words.every((word) => line.textContent.toLowerCase().includes(word));
    });
  }
}

for (const element of document.querySelectorAll("[data-rows]")) new Rows(element);

window.addEventListener("beforeprint", () => {
  for (const table of document.querySelectorAll("table")) {
    table.style.width = "min-content";
    table.style.setProperty("--printed", Math.min(1, PRINTED_WIDTH / (table.offsetWidth || 1)));
    table.style.width = "";
  }
});
