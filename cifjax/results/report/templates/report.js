"use strict";

// Sort by a column: numbers from the largest, text from the first, and empty cells last.
function sortBy(title) {
  const table = title.closest("table");
  const rows = [...table.tBodies[0].rows];
  const cellOf = (row) => row.cells[title.cellIndex];
  const numeric = rows.some((row) => "key" in cellOf(row).dataset);
  const before = title.getAttribute("aria-sort");
  const ascending = before ? before === "descending" : !numeric;
  const sign = ascending ? 1 : -1;
  rows.sort((first, second) => {
    const [a, b] = [first, second].map(cellOf);
    if (!numeric) {
      return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    }
    const [x, y] = [a, b].map((cell) => Number(cell.dataset.key));
    return Number.isNaN(x) - Number.isNaN(y) || sign * (x - y) || 0;
  });
  table.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
  title.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  table.tBodies[0].append(...rows);
}

// Fade all but one variable's pairs, or with null nothing.
function highlight(number) {
  const near = new Set([number]);
  for (const edge of document.querySelectorAll("[data-ends]")) {
    const ends = edge.dataset.ends.split(" ");
    const own = ends.includes(number);
    edge.classList.toggle("faint", number !== null && !own);
    if (own) ends.forEach((end) => near.add(end));
  }
  for (const node of document.querySelectorAll("[data-node]")) {
    node.classList.toggle("faint", number !== null && !near.has(node.dataset.node));
  }
}

for (const button of document.querySelectorAll(".sortable th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
for (const node of document.querySelectorAll("[data-node]")) {
  for (const event of ["mouseenter", "focus"]) {
    node.addEventListener(event, () => highlight(node.dataset.node));
  }
  for (const event of ["mouseleave", "blur"]) {
    node.addEventListener(event, () => highlight(null));
  }
}
