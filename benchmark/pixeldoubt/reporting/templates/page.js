const $ = (id) => document.getElementById(id);

/** Text is only ever added as text. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/**
 * The URL holds a page's state, and `show` draws the page from it: now, after Back, and on a change.
 * A control with a `name` changes the entry of that name. Returns the way to change any other.
 */
function followUrl(show) {
  const controls = [...document.querySelectorAll(".controls [name]")];
  const valueOf = (control) => (control.type === "checkbox" ? (control.checked ? "yes" : "") : control.value);
  const usual = new Map(controls.map((control) => [control, valueOf(control)]));
  let gesture; // typing, dragging or stepping makes one entry in the history

  function restore() {
    const state = new URLSearchParams(location.search);
    for (const control of controls) {
      const value = state.get(control.name) ?? usual.get(control);
      if (control.type === "checkbox") control.checked = Boolean(value);
      else if (control.value !== value) control.value = value;
      if (control.selectedIndex < 0) control.value = usual.get(control);
    }
    show(state);
  }

  function change(entries, continues) {
    const url = new URL(location);
    for (const [name, value] of Object.entries(entries)) {
      if (value === null) url.searchParams.delete(name);
      else url.searchParams.set(name, value);
    }
    history[continues && continues === gesture ? "replaceState" : "pushState"](null, "", url);
    gesture = continues;
    restore();
  }

  for (const control of controls) {
    control.autocomplete = "off";
    control.oninput = () => {
      const value = valueOf(control);
      change({ [control.name]: value === usual.get(control) ? null : value }, ["search", "range"].includes(control.type) && control);
    };
  }
  addEventListener("popstate", () => {
    gesture = undefined;
    restore();
  });
  addEventListener("pageshow", restore); // by when a browser has refilled the controls
  restore();
  return change;
}

for (const figure of document.querySelectorAll("figure.saveable")) {
  const chart = figure.querySelector("svg");
  const href = `data:image/svg+xml,${encodeURIComponent(new XMLSerializer().serializeToString(chart))}`;
  figure.append(element("a", { href, download: `${chart.ariaLabel}.svg` }, "Save as SVG"));
}
