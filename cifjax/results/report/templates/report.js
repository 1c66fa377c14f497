"use strict";

// A wide table is shown in blocks, whose rows move together.
function enliven(part) {
  const bodies = [...part.querySelectorAll("tbody")];
  const lines = [...bodies[0].rows].map((_, place) => bodies.map((body) => body.rows[place]));
  const search = part.querySelector("[type=search]");
  const all = part.querySelector("[type=checkbox]");

  function arrange(compare) {
    lines.sort(compare);
    bodies.forEach((body, block) => body.append(...lines.map((line) => line[block])));
    part.querySelectorAll("th").forEach((title) => title.removeAttribute("aria-sort"));
  }

  // Numbers go from the largest, text from the first, and empty cells last.
  function sortBy(title) {
    const block = bodies.indexOf(title.closest("table").tBodies[0]);
    const cellOf = (line) => line[block].cells[title.cellIndex];
    const numeric = lines.some((line) => cellOf(line).textContent && "key" in cellOf(line).dataset);
    const before = title.getAttribute("aria-sort");
    const ascending = before ? before === "descending" : !numeric;
    const sign = ascending ? 1 : -1;
    arrange((first, second) => {
      const [a, b] = [first, second].map(cellOf);
      if (!numeric) {
        return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
      }
      const [x, y] = [a, b].map((cell) => Number(cell.dataset.key));
      return Number.isNaN(x) - Number.isNaN(y) || sign * (x - y) || 0;
    });
    title.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  }

  // A search looks at every row, also at those that are not selected.
  function filter() {
    const words = (search?.value ?? "").toLowerCase().split(/[\s:]+/).filter(Boolean);
    for (const line of lines) {
      const cells = line.flatMap((row) => [...row.cells]).filter((cell) => !cell.dataset.key);
      const text = cells.map((cell) => cell.textContent.toLowerCase()).join(" ");
      const hidden = words.length
        ? !words.every((word) => text.includes(word))
        : line[0].classList.contains("spare") && !all.checked;
      line.forEach((row) => (row.hidden = hidden));
    }
  }

  for (const button of part.querySelectorAll("th button")) {
    button.addEventListener("click", () => sortBy(button.parentElement));
  }
  part.querySelector(".by-size")?.addEventListener("click", () => {
    arrange(([first], [second]) => second.dataset.size - first.dataset.size);
  });
  search?.addEventListener("input", filter);
  all?.addEventListener("change", filter);
}

const names = document.querySelectorAll("[data-node], [data-name]");
const variableOf = (name) => name.dataset.node ?? name.dataset.name;

// Fade all but one variable's pairs, or with null nothing.
function highlight(variable) {
  const near = new Set([variable]);
  for (const edge of document.querySelectorAll("[data-edge]")) {
    const ends = edge.dataset.edge.split(" ");
    const own = ends.includes(variable);
    edge.classList.toggle("faint", variable !== null && !own);
    if (own) ends.forEach((end) => near.add(end));
  }
  for (const name of names) {
    name.classList.toggle("faint", variable !== null && !near.has(variableOf(name)));
  }
}

document.querySelectorAll(".table").forEach(enliven);
for (const name of names) {
  name.setAttribute("tabindex", "node" in name.dataset ? 0 : -1);
  for (const event of ["mouseenter", "focus"]) {
    name.addEventListener(event, () => highlight(variableOf(name)));
  }
  for (const event of ["mouseleave", "blur"]) {
    name.addEventListener(event, () => highlight(null));
  }
}
