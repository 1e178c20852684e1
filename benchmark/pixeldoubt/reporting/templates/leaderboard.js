const STANDING = ["place", "rank", "gap"];
const FILTERS = ["dataset", "shifted", "pretrained", "method", "healthy"];
const sections = [...document.querySelectorAll("section")];
const asWritten = new Map(sections.map((section) => [section, [...section.querySelectorAll("tbody")]]));
const headingOf = (section, key) => [...section.querySelectorAll("th")].find((each) => each.dataset.key === key);
const cellOf = (row, heading) => row.rows[0].cells[heading.cellIndex];

/** Filters only hide rows. A rank is always among all the methods of its board. */
function filter(section) {
  const allows = (id, found) => !$(id).value || $(id).value === found;
  const rows = asWritten.get(section);
  for (const row of rows) {
    const { name = cellOf(row, headingOf(section, "method")).textContent, pretrained, healthy } = row.dataset;
    const isNamed = name.toLowerCase().includes($("search").value.trim().toLowerCase());
    row.hidden = !isNamed || !allows("pretrained", pretrained) || ($("healthy").checked && healthy === "false");
  }
  const { dataset, shifted = "false" } = section.dataset;
  section.hidden = rows.every((row) => row.hidden) || !allows("dataset", dataset) || !allows("shifted", shifted);
}

/** A metric that ranks brings its own places, ranks, gaps and answer. */
function rankBy(section, heading) {
  if (!heading?.dataset.answer) return;
  section.querySelector(".caption").textContent = heading.dataset.answer;
  for (const row of asWritten.get(section)) {
    cellOf(row, heading).querySelectorAll("template").forEach((part, index) => {
      const cell = cellOf(row, headingOf(section, STANDING[index]));
      cell.replaceChildren(part.content.cloneNode(true));
      cell.dataset.order = part.dataset.order ?? "";
    });
  }
}

/** Best first, or worst first after a minus sign. What has no value comes last either way. */
function sort(section, choice) {
  const sign = choice.startsWith("-") ? -1 : 1;
  const heading = headingOf(section, choice.replace(/^-/, ""));
  rankBy(section, heading?.dataset.answer ? heading : headingOf(section, section.dataset.sort));
  for (const each of section.querySelectorAll("th")) each.ariaSort = null;
  const rows = [...asWritten.get(section)];
  if (heading) {
    heading.ariaSort = sign > 0 === "falls" in heading.dataset ? "descending" : "ascending";
    const compare = (one, other) => {
      if (!heading.classList.contains("number")) return sign * one.textContent.localeCompare(other.textContent, "en", { numeric: true });
      const [first, second] = [one, other].map((cell) => parseFloat(cell.dataset.order));
      return isNaN(first) - isNaN(second) || sign * (first - second) || 0;
    };
    rows.sort((one, other) => compare(cellOf(one, heading), cellOf(other, heading)));
  }
  const table = section.querySelector("table");
  if (rows.some((row, index) => row !== table.tBodies[index])) table.append(...rows);
}

const choiceOf = (section, state) => state.get(`sort.${section.id}`) ?? section.dataset.sort ?? "";
const keyOf = (row) => `${row.closest("section").id}:${row.dataset.name}`;

function show(state) {
  for (const section of sections) {
    filter(section);
    const choice = choiceOf(section, state);
    if (section.dataset.sorted !== choice) sort(section, choice);
    section.dataset.sorted = choice;
  }
  for (const row of document.querySelectorAll("tbody[data-name]")) {
    const isOpen = state.get("made") === keyOf(row);
    row.querySelector(".made").hidden = !isOpen;
    row.querySelector("button").ariaExpanded = String(isOpen);
  }
  $("nothing").hidden = sections.some((section) => !section.hidden);
}

const change = followUrl(show);
for (const section of sections) {
  for (const heading of section.querySelectorAll("th")) {
    const { key } = heading.dataset;
    heading.onclick = () => change({ [`sort.${section.id}`]: section.dataset.sorted === key ? `-${key}` : key });
  }
}
for (const row of document.querySelectorAll("tbody[data-name]")) {
  row.querySelector("button").onclick = () => change({ made: row.querySelector(".made").hidden ? keyOf(row) : null });
}
$("clear").onclick = () => change(Object.fromEntries(FILTERS.map((name) => [name, null])));
