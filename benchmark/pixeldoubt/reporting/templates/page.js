// What every page shares. A page's own script follows this one, in the same module.

const $ = (id) => document.getElementById(id);

/** Return a new element. A child that is a string is added as text, never as HTML. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/**
 * Keep a page's state in the query of its URL, so that links, reloading and Back all work.
 *
 * `show(state)` draws the page from the query: now, after Back, and after each change. A control
 * with a `name` changes the entry of that name. The function that is returned changes any other.
 *
 * `placeOf(name)` returns the element that an entry of the query is about, if there is one. A link
 * opens at its fragment, or else at the place of the entry that was changed last.
 */
function followUrl(show, placeOf) {
  const controls = [...document.querySelectorAll(".controls [name]")];
  const defaults = new Map(controls.map((control) => [control, valueOfControl(control)]));
  let lastGesture;

  function valueOfControl(control) {
    if (control.type !== "checkbox") return control.value;
    return control.checked ? "yes" : "";
  }

  function restore() {
    const state = new URLSearchParams(location.search);
    for (const control of controls) {
      const value = state.get(control.name) ?? defaults.get(control);
      if (control.type === "checkbox") control.checked = Boolean(value);
      else if (control.value !== value) control.value = value;
      const isUnknownOption = control.selectedIndex < 0;
      if (isUnknownOption) control.value = defaults.get(control);
    }
    return show(state);
  }

  /** Scroll to what the link names. After Back or a reload, the browser restores the position. */
  function openAtNamedPlace() {
    const [visit] = performance.getEntriesByType("navigation");
    if (visit?.type !== "navigate") return;
    const latestFirst = [...new URLSearchParams(location.search).keys()].reverse();
    const place = $(location.hash.slice(1)) ?? latestFirst.map(placeOf).find(Boolean);
    place?.scrollIntoView();
  }

  /**
   * Set some entries of the state, and remove those whose value is null. Successive changes with
   * the same `gesture`, such as typing or dragging, make a single entry in the history.
   */
  function change(entries, gesture) {
    const url = new URL(location);
    url.hash = "";
    for (const [name, value] of Object.entries(entries)) {
      url.searchParams.delete(name); // The entry that changed last stands last.
      if (value !== null) url.searchParams.append(name, value);
    }
    if (gesture && gesture === lastGesture) history.replaceState(null, "", url);
    else history.pushState(null, "", url);
    lastGesture = gesture;
    restore();
  }

  for (const control of controls) {
    const gesture = ["search", "range"].includes(control.type) ? control : undefined;
    control.autocomplete = "off";
    control.oninput = () => {
      const value = valueOfControl(control);
      change({ [control.name]: value === defaults.get(control) ? null : value }, gesture);
    };
  }
  addEventListener("popstate", () => {
    lastGesture = undefined;
    restore();
  });
  addEventListener("pageshow", restore); // By then, the browser has refilled the controls itself.
  Promise.resolve(restore()).then(openAtNamedPlace);
  return change;
}

// Give each chart a link that saves it, under a name that no other chart of the page has.
const chartNames = new Set();
for (const figure of document.querySelectorAll("figure.saveable")) {
  const words = figure.dataset.name.match(/[\p{L}\p{N}]+/gu) ?? ["chart"];
  const stem = words.join("-");
  let name = stem;
  for (let repeat = 2; chartNames.has(name); repeat++) name = `${stem}-${repeat}`;
  chartNames.add(name);

  const source = new XMLSerializer().serializeToString(figure.querySelector("svg"));
  const href = `data:image/svg+xml,${encodeURIComponent(source)}`;
  figure.append(element("a", { href, download: `${name}.svg` }, "Save as SVG"));
}
