// Tables: sorting, filtering and CSV. Their data is in columns; see grid.py.
const ROWS_AT_ONCE = {{ first_rows }};
const collator = new Intl.Collator(undefined, { numeric: true });
const HOSTS = new Set([...document.querySelectorAll("#nodes option")].map((each) => each.value));
const MARKED = /^(fail|failed|worse|suspect|inconclusive|not[ _]measured|not judged)$/;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function download(href, name) {
  element("a", { href, download: name }).click();
}

// "nid[001-003,007]" as "nid001 nid002 nid003 nid007".
function spelledOut(text) {
  return text.replace(/([\w.-]+)\[([\d,-]+)\]([\w.-]*)/g, (_, before, ranges, after) =>
    ranges.split(",").flatMap((range) => {
      const [low, high = low] = range.split("-");
      const length = Math.min(high - low + 1, 100000);
      return Array.from({ length }, (_, at) => before + String(+low + at).padStart(low.length, "0") + after);
    }).join(" "));
}

const escaped = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
const wholeWord = (text) => new RegExp(`(?<![\\w.-])${escaped(text)}(?![\\w-]|\\.\\w)`, "i");

// Each term must be in one of a row's cells. A number is matched whole, and belongs to the word
// before it, which may be its column's name: "gpu 3", "size 8192".
function terms(query) {
  return (query.match(/[a-z]+\s+\d[\d.,]*(?!\S)|\S+/gi) ?? []).map((term) => {
    const [word, number] = term.split(/\s+/);
    const isWhole = number || /^\d[\d.,]*$/.test(word) || HOSTS.has(word);
    const pattern = isWhole ? wholeWord(number ? `${word} ${number}` : word) : new RegExp(escaped(word), "i");
    return (column, text) => pattern.test(number ? `${column.name} ${text}` : text);
  });
}

class Grid {
  // `shared` is for a view of some rows of another grid.
  constructor(root, shared) {
    this.root = root;
    this.columns = shared?.columns ?? JSON.parse(root.querySelector("script").textContent);
    this.all = shared?.rows ?? [...this.columns[0].codes.keys()];
    this.shown = this.columns.filter((column) => column.kind !== "hidden");
    this.filter = root.querySelector("input");
    // Paper gets the first body, so that no filter or order changes what is printed.
    this.body = root.querySelector("table").appendChild(element("tbody", { className: "live" }));
    this.filter?.addEventListener("input", () => this.update());
    root.querySelector("[data-csv]").addEventListener("click", () => this.save());
    for (const head of root.querySelectorAll("th")) head.addEventListener("click", () => this.sort(head));
    root.querySelector(".scroll").addEventListener("scroll", ({ target }) => {
      if (target.scrollTop + 2 * target.clientHeight > target.scrollHeight) this.showMore();
    });
    this.update();
  }

  // The rows that have a cell for which `test` holds.
  matching(rows, test) {
    const hits = this.shown.map((column) => {
      column.searched ??= column.texts.map((text) => text.includes("[") ? `${text} ${spelledOut(text)}` : text);
      return column.searched.map((text) => test(column, text));
    });
    return rows.filter((row) => this.shown.some((column, at) => hits[at][column.codes[row]]));
  }

  update() {
    this.rows = terms(this.filter?.value ?? "").reduce((rows, term) => this.matching(rows, term), this.all);
    const [kept, all] = [this.rows, this.all].map((rows) => rows.length.toLocaleString("en"));
    this.root.querySelector("output").value = kept !== all ? `${kept} of ${all} rows` : this.filter ? `${all} rows` : "";
    this.body.replaceChildren();
    this.showMore();
  }

  showMore() {
    const start = this.body.rows.length;
    for (const row of this.rows.slice(start, start + ROWS_AT_ONCE)) {
      this.body.append(element("tr", {}, ...this.shown.map((column) => cell(column, row))));
    }
  }

  sort(head) {
    const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of head.parentNode.cells) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const column = this.shown[head.cellIndex];
    const keys = cellValues(column);
    const order = column.kind === "number" ? (a, b) => a - b : collator.compare;
    // Empty cells stay last in either direction.
    this.all.sort((a, b) => (keys[a] === "") - (keys[b] === "") || sign * order(keys[a], keys[b]));
    this.update();
  }

  // The rows that pass the filter, with numbers in base units.
  save() {
    // A spreadsheet runs a cell that starts like a formula. An apostrophe keeps it text.
    const quoted = (text) => `"${text.replace(/^(?=[=+\-@])/, "'").replaceAll('"', '""')}"`;
    const names = this.columns.map(({ name, unit }) => quoted(unit ? `${name} (${unit})` : name));
    const cells = this.columns.map((x) => x.kind === "number" ? cellValues(x) : cellValues(x).map(quoted));
    const lines = [names, ...this.rows.map((row) => cells.map((column) => column[row]))];
    const file = new Blob(["\ufeff", lines.join("\n"), "\n"], { type: "text/csv" });
    download(URL.createObjectURL(file), `${this.root.dataset.file}.csv`);
  }
}

function cellValues(column) {
  return column.kind === "number" ? column.values.split(",") : column.codes.map((code) => column.texts[code]);
}

function cell(column, row) {
  const text = column.texts[column.codes[row]];
  const [host] = text.split(" ");
  const className = `${column.kind} ${MARKED.test(text) ? text.replace(" ", "_") : ""}`;
  const isLink = column.kind === "text" && HOSTS.has(host);
  return element("td", { className }, isLink ? element("a", { href: nodeLink(host) }, text) : text);
}

function nodeLink(host) {
  return `#node=${encodeURIComponent(host)}`;
}

const grids = [...document.querySelectorAll(".grid")].map((root) => new Grid(root));
// On Back, the browser puts the text back into each filter, and sends no event for it.
addEventListener("pageshow", () => setTimeout(() => grids.forEach((grid) => grid.filter?.value && grid.update())));
