const $ = (id) => document.getElementById(id);
const [PLACE, RANK, GAP] = [0, 2, 3];

/** Filters only hide rows. A rank is always among all the methods of its board. */
function filter() {
  const allows = (id, found) => !$(id).value || $(id).value === found;
  for (const section of document.querySelectorAll("section")) {
    const rows = [...section.querySelectorAll("tr[data-name]")];
    for (const row of rows) {
      const { name, pretrained, healthy } = row.dataset;
      const isNamed = name.toLowerCase().includes($("search").value.trim().toLowerCase());
      row.hidden = !isNamed || !allows("pretrained", pretrained) || ($("healthy").checked && healthy !== "True");
    }
    const { dataset, shifted = "False" } = section.dataset;
    const isEmptied = rows.length > 0 && rows.every((row) => row.hidden);
    section.hidden = isEmptied || !allows("dataset", dataset) || !allows("shifted", shifted);
  }
}

function compare(one, other) {
  if (!("order" in one.dataset)) return one.textContent.localeCompare(other.textContent, "en", { numeric: true });
  const [first, second] = [one, other].map((cell) => Number(cell.dataset.order.replace("inf", "Infinity")));
  return (first > second) - (first < second);
}

/** Best first, and worst first if it is chosen again. A metric that ranks brings its own ranks. */
function sortBy(heading) {
  const section = heading.closest("section");
  const body = section.querySelector("tbody");
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.children) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";

  const cellOf = (row) => row.cells[heading.cellIndex];
  body.append(...[...body.rows].sort((one, other) => sign * compare(cellOf(one), cellOf(other))));
  for (const row of body.rows) {
    cellOf(row).querySelectorAll("template").forEach((part, index) => {
      const cell = row.cells[[PLACE, RANK, GAP][index]];
      cell.replaceChildren(part.content.cloneNode(true));
      cell.dataset.order = part.dataset.order;
    });
  }
  if (body.rows.length && cellOf(body.rows[0]).querySelector("template")) {
    const caption = section.querySelector(".caption");
    caption.textContent = caption.textContent.replace(/\w+\.$/, `${heading.dataset.metric}.`);
  }
}

for (const heading of document.querySelectorAll("th")) heading.onclick = () => sortBy(heading);
document.querySelector(".controls").oninput = filter;
filter();
