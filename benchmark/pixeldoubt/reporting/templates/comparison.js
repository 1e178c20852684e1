// The grid of a comparison. Its cells hold every map, and each side shows the one in its menu.

/** Show each side's chosen map, with its key, and hide the others. */
function showChosenMaps() {
  for (const part of document.querySelectorAll("#sides [data-map]")) {
    part.hidden = part.dataset.map !== $(part.dataset.menu).value;
  }
}

// `followUrl` keeps the menus in the URL. Its listeners were added first, and so run before these.
for (const event of ["input", "popstate", "pageshow"]) addEventListener(event, showChosenMaps);
showChosenMaps();
