// The URL holds the filters, and for each table its order (`sort.ID`) and its ranking (`rank.ID`).
// The ranking is the last metric that was chosen, and outlives sorting by a column that cannot rank.

const STANDING = ["place", "rank", "gap"];
const FILTERS = ["dataset", "shifted", "pretrained", "method", "healthy"];

const sections = [...document.querySelectorAll("section")];
const methodRows = [...document.querySelectorAll("tbody[data-name]")];
const asWritten = new Map(sections.map((section) => [section, [...section.querySelectorAll("tbody")]]));

const headingOf = (section, key) => [...section.querySelectorAll("th")].find(({ dataset }) => dataset.key === key);
const cellOf = (row, heading) => row.rows[0].cells[heading.cellIndex];
const canRank = (heading) => Boolean(heading?.dataset.answer);
const withoutSign = (order) => order.replace(/^-/, "");
const keyOf = (row) => `${row.closest("section").id}:${row.dataset.name}`;

/** Hide the rows that the filters leave out. A rank is always among all the methods of its board. */
function filter(section) {
  const allows = (id, value) => !$(id).value || $(id).value === value;
  const searched = $("search").value.trim().toLowerCase();
  const rows = asWritten.get(section);
  for (const row of rows) {
    const { words, pretrained, healthy } = row.dataset;
    const isHealthyEnough = !$("healthy").checked || healthy !== "false";
    row.hidden = !(words.toLowerCase().includes(searched) && allows("pretrained", pretrained) && isHealthyEnough);
  }
  const { dataset, shifted = "false" } = section.dataset;
  section.hidden = rows.every((row) => row.hidden) || !allows("dataset", dataset) || !allows("shifted", shifted);
}

/** Show a metric's places, ranks, gaps and sentence, and name the metric above those columns. */
function rankBy(section, metric) {
  section.querySelector(".caption").textContent = metric.dataset.answer;
  const title = metric.querySelector("button").textContent.replace(/\s[↑↓]$/, "");
  for (const [index, key] of STANDING.entries()) {
    const heading = headingOf(section, key);
    heading.replaceChildren(heading.querySelector("button"), element("small", {}, `by ${title}`));
    for (const row of asWritten.get(section)) {
      const standing = cellOf(row, metric).querySelectorAll("template")[index];
      const cell = cellOf(row, heading);
      cell.replaceChildren(standing.content.cloneNode(true));
      cell.dataset.order = standing.dataset.order ?? "";
    }
  }
}

/** Sort by a column's key: best first, or worst first after a minus sign. Rows without a value come last. */
function sort(section, order) {
  const sign = order.startsWith("-") ? -1 : 1;
  const heading = headingOf(section, withoutSign(order));
  for (const other of section.querySelectorAll("th")) other.ariaSort = null;
  const rows = [...asWritten.get(section)];
  if (heading) {
    const isGreatestBest = "falls" in heading.dataset;
    heading.ariaSort = sign > 0 === isGreatestBest ? "descending" : "ascending";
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

/** Rank and sort a table as the state says, unless it is so already. */
function arrange(section, state) {
  const order = state.get(`sort.${section.id}`) ?? section.dataset.sort ?? "";
  const candidates = [withoutSign(order), state.get(`rank.${section.id}`), section.dataset.sort];
  const metric = candidates.map((key) => headingOf(section, key)).find(canRank);
  const ranking = metric?.dataset.key ?? "";
  if (section.dataset.sorted === order && section.dataset.ranked === ranking) return;
  if (metric) rankBy(section, metric);
  sort(section, order);
  Object.assign(section.dataset, { sorted: order, ranked: ranking });
}

/** Bring the page up to date with the state in its URL. */
function show(state) {
  for (const section of sections) {
    filter(section);
    arrange(section, state);
  }
  for (const row of methodRows) {
    const isOpen = state.get("made") === keyOf(row);
    row.querySelector(".made").hidden = !isOpen;
    row.querySelector("button").ariaExpanded = String(isOpen);
  }
  $("nothing").hidden = sections.some((section) => !section.hidden);
}

/** Return the row, the table or the filters that an entry of the state is about. */
function placeOf(name) {
  if (name === "made") return methodRows.find((row) => !row.querySelector(".made").hidden);
  if ([...FILTERS, "all"].includes(name)) return $("filters");
  return sections.find((section) => !section.hidden && [`sort.${section.id}`, `rank.${section.id}`].includes(name));
}

/** Sort by a column, or reverse the order if the table is sorted by it already. */
function choose(section, heading) {
  const { key } = heading.dataset;
  const { sorted, ranked, sort: usualRanking = "" } = section.dataset;
  const needsRanking = !canRank(heading) && ranked !== usualRanking;
  change({
    [`rank.${section.id}`]: needsRanking ? ranked : null,
    [`sort.${section.id}`]: sorted === key ? `-${key}` : key,
  });
}

const change = followUrl(show, placeOf);
for (const section of sections) {
  for (const heading of section.querySelectorAll("th")) heading.onclick = () => choose(section, heading);
}
for (const row of methodRows) {
  row.querySelector("button").onclick = () => change({ made: row.querySelector(".made").hidden ? keyOf(row) : null });
}
$("clear").onclick = () => change(Object.fromEntries(FILTERS.map((name) => [name, null])));
