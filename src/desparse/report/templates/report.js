"use strict";
// Builds each table from the data beside it. Text reaches the page only through textContent.

const PAGE_SIZE = 15;
const collator = new Intl.Collator("en", { numeric: true });
const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

const FORMATS = {
  count: integerFormat.format,
  fraction: (value) => `${(100 * value).toFixed(1)}%`,
  number(value) {
    const size = Math.abs(value);
    if (size >= 99.95 && size < 1e6) return integerFormat.format(value);
    return size && size < 1e-4 ? value.toExponential(2) : value.toPrecision(3);
  },
  p(value) {
    if (value < 1e-300) return "<1e-300";
    return value < 1e-3 ? value.toExponential(1) : value.toPrecision(2);
  },
};

function decodeDoubles(base64) {
  return new Float64Array(Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0)).buffer);
}

function appendElement(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function decodeColumn({ heading, style, texts, values }) {
  if (style === "text") {
    const cells = values.map((code) => texts[code]);
    const compare = (a, b) => collator.compare(cells[a], cells[b]);
    return { heading, isText: true, cells, compare, formatCell: (row) => cells[row], isBlank: (row) => !cells[row] };
  }
  const cells = decodeDoubles(values);
  const isBlank = (row) => Number.isNaN(cells[row]);
  const formatCell = (row) => (isBlank(row) ? "-" : FORMATS[style](cells[row]));
  return { heading, isText: false, cells, compare: (a, b) => cells[a] - cells[b] || 0, formatCell, isBlank };
}

function buildTable(container) {
  const content = JSON.parse(container.querySelector("script").textContent);
  const columns = content.columns.map(decodeColumn);
  const marked = content.marked ? decodeDoubles(content.marked) : [];
  const order = [...columns[0].cells.keys()];
  const texts = columns.filter((column) => column.isText);
  const searchTexts = order.map((row) => texts.map((column) => column.cells[row]).join("\n").toLowerCase());
  let start = 0;

  const controls = appendElement(container, "div", { className: "controls", hidden: order.length < 6 });
  const search = appendElement(controls, "input", { type: "search", placeholder: "Search", ariaLabel: "Search this table" });
  const status = appendElement(controls, "output");
  const previous = appendElement(controls, "button", { textContent: "Previous", onclick: () => showPage(start - PAGE_SIZE) });
  const next = appendElement(controls, "button", { textContent: "Next", onclick: () => showPage(start + PAGE_SIZE) });
  const table = appendElement(appendElement(container, "div", { className: "scroll" }), "table");
  const header = appendElement(appendElement(table, "thead"), "tr");
  const body = appendElement(table, "tbody");

  function showPage(first) {
    const terms = search.value.toLowerCase().split(/\s+/);
    const rows = order.filter((row) => terms.every((term) => searchTexts[row].includes(term)));
    const end = Math.min(first + PAGE_SIZE, rows.length);
    start = first;
    body.replaceChildren();
    for (const row of rows.slice(start, end)) {
      const line = appendElement(body, "tr", { className: marked[row] ? "marked" : "" });
      for (const column of columns) {
        const textContent = column.formatCell(row);
        const long = textContent.length > 32 ? " long" : "";
        appendElement(line, "td", { textContent, className: column.isText ? `text${long}` : "" });
      }
    }
    const [from, to, total] = [start + 1, end, rows.length].map(integerFormat.format);
    status.textContent = rows.length ? `${from} to ${to} of ${total}` : "No row on this page matches";
    previous.disabled = start === 0;
    next.disabled = end === rows.length;
  }

  function sortByColumn(column, cell) {
    const sign = cell.ariaSort === "ascending" ? -1 : 1;
    for (const other of header.cells) other.removeAttribute("aria-sort");
    cell.ariaSort = sign > 0 ? "ascending" : "descending";
    order.sort((a, b) => column.isBlank(a) - column.isBlank(b) || sign * column.compare(a, b) || a - b);
    showPage(0);
  }

  for (const column of columns) {
    const cell = appendElement(header, "th", { className: column.isText ? "text" : "" });
    appendElement(cell, "button", { textContent: column.heading, onclick: () => sortByColumn(column, cell) });
  }
  search.oninput = () => showPage(0);
  showPage(0);
}

document.querySelectorAll(".data-table").forEach(buildTable);
