// The explorer shows one image at a time, with a pane for each evaluation. explorer.py packs its data.
// A layer is a Float32Array of the pixels, row by row. A view is one evaluation's layers of an image.

const data = JSON.parse($("explorer-data").textContent);
const scales = Object.fromEntries(data.scales.map((scale) => [scale.layer, scale]));

const NO_TARGET = [217, 217, 217];
const HATCH_GREYS = [110, 110, 150, 150]; // the diagonal stripes over dropped pixels
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const SHIFT_STEP = 10;
const DRAWING_CONTROLS = ["layer", "under", "blend", "kind", "keep"];
const STATE_NAMES = ["sort", "image", "x", "y", "dim", ...DRAWING_CONTROLS];
const OUTLINE = [0, 230, 118]; // around unknown objects, as in colours.py
const DIMMED = 0.3; // the brightness that is left to a pixel that is not scored

const allViews = data.images.flatMap((listed) => listed.views);
const hasUnknown = allViews.some((view) => "unknown" in view.blobs);

const fourDigits = (value) => String(Number(value.toPrecision(4)));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const rootMeanSquare = (values) => Math.sqrt(mean(values.map((value) => value ** 2)));
const nameOf = (layer) => scales[layer].title;

/** What differs between the tasks: a pixel's error, and the words for many pixels' errors. */
const TASK = {
  segmentation: {
    error: (prediction, truth) => Number(prediction !== truth),
    caption: (meanError) => `${percent(meanError)} wrong`,
    quality: (errors) => `accuracy ${percent(1 - mean(errors))}`,
  },
  depth: {
    error: (prediction, truth) => Math.abs(prediction - truth),
    caption: (meanError) => `mean error ${meanError.toPrecision(3)} m`,
    quality: (errors) => `RMSE ${rootMeanSquare(errors).toPrecision(3)} m`,
  },
}[data.task];

let requestedImage; // the latest choice, which may still be loading
let image; // the image in the panes
let views = []; // its view in each pane
let cursor; // the [column, row] where a click or a key left the cursor, or []
let drawnState; // the image and the controls' values when the panes were last drawn

// Loading

/** Return the layer in a blob, which holds the first bytes of all its values, then the second, and so on. */
async function unpackLayer(blob) {
  const deflated = Uint8Array.from(atob(blob), (letter) => letter.charCodeAt(0));
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytePlanes = new Uint8Array(await new Response(stream).arrayBuffer());
  const pixelCount = bytePlanes.length / 4;
  const bytes = bytePlanes.map((_, index) => bytePlanes[(index % 4) * pixelCount + (index >> 2)]);
  return new Float32Array(bytes.buffer);
}

/** Return the RGBA bytes of the photo at a data URL. */
async function decodePhoto(url, { width, height }) {
  const photo = element("img", { src: url });
  await photo.decode();
  const context = element("canvas", { width, height }).getContext("2d");
  context.drawImage(photo, 0, 0);
  return context.getImageData(0, 0, width, height).data;
}

/** Return a view. A layer that it lacks is NaN. `counted` lists the pixels that are scored, or else all. */
async function loadView(size, { blobs }) {
  const view = { photo: await decodePhoto(data.blobs[blobs.photo], size), sortedByKind: {} };
  const missing = new Float32Array(size.width * size.height).fill(NaN);
  for (const layer of new Set([...Object.keys(scales), "prediction", "aleatoric", "epistemic", "unknown"])) {
    view[layer] = layer in blobs ? await unpackLayer(data.blobs[blobs[layer]]) : missing;
  }
  view.total = view.aleatoric.map((aleatoric, pixel) => aleatoric + view.epistemic[pixel]);
  view.error = view.truth.map((truth, pixel) => {
    const prediction = view.prediction[pixel];
    return isNaN(truth) || isNaN(prediction) ? NaN : TASK.error(prediction, truth);
  });

  const allPixels = Uint32Array.from(view.truth.keys());
  const scoredPixels = allPixels.filter((pixel) => !isNaN(view.truth[pixel]));
  view.counted = scoredPixels.length > 0 ? scoredPixels : allPixels;
  view.hasErrors = scoredPixels.length > 0 && "prediction" in blobs;
  return view;
}

// Unknown objects

const isUnknown = (view, pixel) => view.unknown[pixel] === 1;

/** Return whether no metric counts a pixel, in a split that has unknown objects. */
function isUnscored(view, pixel) {
  return view.unknown[pixel] === 0 && isNaN(view.truth[pixel]);
}

/** Return whether a pixel lies just outside an unknown object, so that the outline hides none of it. */
function isOnOutline(view, pixel) {
  if (view.unknown[pixel] !== 0) return false;
  const { width } = image;
  const column = pixel % width;
  const neighbours = [pixel - width, pixel + width];
  if (column > 0) neighbours.push(pixel - 1);
  if (column < width - 1) neighbours.push(pixel + 1);
  return neighbours.some((neighbour) => isUnknown(view, neighbour));
}

// Drawing

/** Return the index of a value's colour in a scale. */
function colourIndex({ colours, names, low, high, log }, value) {
  if (names) return value;
  const clipped = Math.max(value, low);
  const fraction = log ? Math.log(clipped / low) / Math.log(high / low) : (clipped - low) / (high - low);
  return Math.min(Math.floor(fraction * colours.length), colours.length - 1);
}

/** Return the RGB colour of a pixel in a layer, or in the photo. */
function colourAt(view, layer, pixel) {
  if (layer === "photo") return view.photo.subarray(4 * pixel, 4 * pixel + 3);
  const scale = scales[layer];
  return scale.colours[colourIndex(scale, view[layer][pixel])] ?? NO_TARGET;
}

/** Draw a view, with its most uncertain pixels hatched, and say how good the other pixels are. */
function drawPane(pane, view) {
  const kind = $("kind").value; // It is empty if no evaluation gives any uncertainty.
  const uncertainty = view[kind || "total"];
  view.sortedByKind[kind] ??= Float32Array.from(view.counted, (pixel) => uncertainty[pixel]).sort();
  const sorted = view.sortedByKind[kind];
  const threshold = sorted[Math.ceil(($("keep").value * sorted.length) / 100) - 1];

  const dropsAny = threshold < sorted.at(-1);
  paintCanvas(pane.querySelector("canvas"), view, (pixel) => dropsAny && uncertainty[pixel] > threshold);
  const kept = view.counted.filter((pixel) => uncertainty[pixel] <= threshold);
  pane.querySelector(".kept").textContent = describeKept(view, kept, kind, threshold);
}

/** Blend the two chosen layers onto a canvas, and outline any unknown objects. */
function paintCanvas(canvas, view, isDropped) {
  const { width, height } = image;
  const topLayer = $("layer").value;
  const bottomLayer = $("under").value;
  const opacity = $("blend").value / 100;
  const dims = $("dim").checked;

  const picture = new ImageData(width, height);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const top = colourAt(view, topLayer, pixel);
    const bottom = colourAt(view, bottomLayer, pixel);
    const diagonal = (pixel % width) + Math.floor(pixel / width);
    const hatch = isDropped(pixel) ? HATCH_GREYS[diagonal % HATCH_GREYS.length] : undefined;
    const brightness = dims && isUnscored(view, pixel) ? DIMMED : 1;
    const outline = isOnOutline(view, pixel) ? OUTLINE : undefined;
    for (let channel = 0; channel < 3; channel++) {
      const blended = opacity * top[channel] + (1 - opacity) * bottom[channel];
      picture.data[4 * pixel + channel] = outline?.[channel] ?? hatch ?? brightness * blended;
    }
    picture.data[4 * pixel + 3] = 255;
  }
  Object.assign(canvas, { width, height });
  canvas.getContext("2d").putImageData(picture, 0, 0);
}

/** Return a sentence on the pixels that are kept. */
function describeKept(view, kept, kind, threshold) {
  if (isNaN(threshold)) return `It gives no ${kind || "uncertainty"}.`;
  const share = `Kept ${percent(kept.length / view.counted.length)}, where ${nameOf(kind)} ≤ ${fourDigits(threshold)}`;
  if (!view.hasErrors) return `${share}.`;
  const qualityOf = (pixels) => TASK.quality(Float64Array.from(pixels, (pixel) => view.error[pixel]));
  return `${share}: ${qualityOf(kept)}, against ${qualityOf(view.counted)} on all.`;
}

/** Draw the legend or the colour bar of the top layer. */
function drawKey() {
  const { colours, names, low, high, log, unit, question } = scales[$("layer").value];
  const cssColours = colours.map((colour) => `rgb(${colour})`);
  const swatch = (background, className = "") => element("i", { className, style: `background: ${background}` });
  const outline = hasUnknown ? [element("span", {}, swatch("none", "outline"), "unknown object")] : [];
  if (names) {
    const classes = names.map((name, index) => element("span", {}, swatch(cssColours[index]), name));
    $("key").replaceChildren(...classes, ...outline);
    return;
  }
  $("key").replaceChildren(
    element("span", {}, low ? `≤ ${fourDigits(low)}` : "0"),
    swatch(`linear-gradient(to right, ${cssColours})`, "bar"),
    element("span", {}, `≥ ${fourDigits(high)}`),
    element("span", { className: "quiet" }, log ? `${unit}, logarithmic` : unit),
    ...outline,
  );
  if (question) $("key").prepend(element("b", {}, question));
}

// Reading out a pixel

/** Return a layer's value as a class's name, or as a number with its unit. */
function formatValue({ names, unit }, value) {
  if (isNaN(value)) return "–";
  const unitInBrackets = unit.match(/\((.*)\)$/)?.[1] ?? "";
  return names?.[value] ?? `${fourDigits(value)} ${unitInBrackets}`;
}

/** Return what a layer holds at a pixel. The truth also says what is unknown, and what is not scored. */
function textAt(view, scale, pixel) {
  const value = view[scale.layer][pixel];
  const text = formatValue(scale, value);
  if (scale.layer !== "truth") return text;
  if (isUnknown(view, pixel)) return isNaN(value) ? "unknown object" : `unknown object (${text})`;
  return isUnscored(view, pixel) ? "not scored" : text;
}

/** Mark a pixel in every pane, and list its values. Without a pixel, the values are blank. */
function readOut(column, row) {
  const hasPixel = column !== undefined;
  const place = hasPixel ? `x ${column * image.step}, y ${row * image.step}` : "none chosen";
  const style = `left: ${(100 * (column + 0.5)) / image.width}%; top: ${(100 * (row + 0.5)) / image.height}%`;
  for (const [index, view] of views.entries()) {
    const cells = [element("dt", {}, "pixel"), element("dd", {}, place)];
    for (const scale of data.scales) {
      const text = hasPixel ? textAt(view, scale, row * image.width + column) : "–";
      const term = scale.question ? scale.title : scale.layer;
      cells.push(element("dt", {}, term), element("dd", {}, text));
    }
    panes[index].querySelector(".values").replaceChildren(...cells);
    Object.assign(panes[index].querySelector(".marker"), { hidden: !hasPixel, style });
  }
}

/** Return the [column, row] of the image's pixel that is nearest to a position. */
function nearestPixel(column, row) {
  const clamp = (value, count) => Math.max(0, Math.min(Math.floor(value) || 0, count - 1));
  return [clamp(column, image.width), clamp(row, image.height)];
}

/** Store the cursor in the URL, in the coordinates of the image before it was thinned. */
function moveCursor(column, row) {
  const [x, y] = nearestPixel(column, row).map((index) => index * image.step);
  change({ x, y }, "cursor");
}

// The list of images

/** Return the mean of a layer over an image's pixels and evaluations. It is NaN if one lacks the layer. */
function meanOfLayer(listed, layer) {
  return mean(listed.views.map((view) => view.means[layer] ?? NaN));
}

/** Return the images from the greatest mean of a layer to the least, and by name among equals. */
function sortedImages(layer) {
  const rankOf = (listed) => {
    const value = meanOfLayer(listed, layer);
    return isNaN(value) ? -Infinity : value;
  };
  return data.images.toSorted((a, b) => rankOf(b) - rankOf(a) || a.id.localeCompare(b.id, "en", { numeric: true }));
}

/** Return the button that chooses an image, captioned with the mean of the layer that the list is sorted by. */
function imageButton(listed, layer) {
  const value = meanOfLayer(listed, layer);
  let caption = "";
  if (!isNaN(value)) {
    caption = layer === "error" ? TASK.caption(value) : `mean ${nameOf(layer)} ${fourDigits(value)}`;
  }
  return element(
    "button",
    { title: listed.id, onclick: () => change({ image: listed.id, x: null, y: null }) },
    element("img", { src: data.blobs[listed.views[0].blobs.photo], alt: "" }),
    element("b", {}, listed.reasons.join(", ")),
    element("span", {}, listed.id),
    element("span", { className: "quiet" }, caption),
  );
}

/** List the images, and return the chosen one: that with this id, or else the first. */
function listImages(chosenId) {
  const list = $("images");
  const layer = $("sort").value;
  const images = sortedImages(layer);
  if (list.dataset.sort !== layer) { // Making the buttons anew loses the focus.
    list.replaceChildren(...images.map((listed) => imageButton(listed, layer)));
    list.dataset.sort = layer;
  }
  const chosen = images.find(({ id }) => id === chosenId) ?? images[0];
  for (const button of list.children) button.ariaPressed = String(button.title === chosen.id);
  return chosen;
}

// The page

/** Bring the page up to date with the state in its URL. */
async function show(state) {
  const chosen = listImages(state.get("image"));
  requestedImage = chosen;
  if (chosen !== image) {
    const loaded = await Promise.all(chosen.views.map((packed) => loadView(chosen, packed)));
    if (requestedImage !== chosen) return; // A later choice has overtaken this one.
    image = chosen;
    views = loaded;
  }

  const stateToDraw = JSON.stringify([image.id, $("dim").checked, ...DRAWING_CONTROLS.map((id) => $(id).value)]);
  if (stateToDraw !== drawnState) {
    drawKey();
    views.forEach((view, index) => drawPane(panes[index], view));
    drawnState = stateToDraw;
  }
  cursor = state.has("x") ? nearestPixel(state.get("x") / image.step, state.get("y") / image.step) : [];
  readOut(...cursor);
  $("panes").dataset.image = image.id;
}

/** Return the pane of one evaluation. It ignores the pointer and the keys until an image has loaded. */
function createPane(name) {
  const pane = $("pane").content.firstElementChild.cloneNode(true);
  pane.querySelector("figcaption").textContent = name;
  const canvas = pane.querySelector("canvas");
  const pixelUnder = ({ offsetX, offsetY }) =>
    nearestPixel((offsetX / canvas.clientWidth) * canvas.width, (offsetY / canvas.clientHeight) * canvas.height);

  canvas.onpointermove = (event) => {
    if (image) readOut(...pixelUnder(event));
  };
  canvas.onpointerdown = (event) => {
    if (image) moveCursor(...pixelUnder(event));
  };
  canvas.onpointerleave = () => {
    if (image) readOut(...cursor);
  };
  canvas.onkeydown = (event) => {
    if (!image || !ARROWS[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [dx, dy] = ARROWS[event.key];
    const step = event.shiftKey ? SHIFT_STEP : 1;
    if (cursor.length > 0) moveCursor(cursor[0] + step * dx, cursor[1] + step * dy);
    else moveCursor(image.width / 2, image.height / 2);
  };
  return pane;
}

/** Fill the menus with the layers. The page opens on `first_layer`, or else on the total uncertainty. */
function fillMenus() {
  const optionsFor = (layers) => layers.map((layer) => new Option(nameOf(layer), layer));
  const layers = Object.keys(scales);
  const withMeans = layers.filter((layer) => allViews.some((view) => view.means[layer] != null));
  const uncertainties = withMeans.filter((layer) => !["error", "disagreement"].includes(layer));
  const preferred = [data.first_layer, "total", "score_object_novelty", "score_novelty"].filter((layer) => uncertainties.includes(layer));
  const kinds = [...new Set([...preferred, ...uncertainties])];

  $("layer").append(...optionsFor(layers));
  $("under").append(...optionsFor(layers));
  $("sort").append(...optionsFor(withMeans), new Option("name", "name"));
  $("kind").append(...optionsFor(kinds));
  $("layer").value = kinds[0] ?? "error";
  if (!withMeans.includes("error")) $("sort").value = kinds[0] ?? "name";
  $("dim").parentElement.hidden = !hasUnknown;
}

const panes = data.names.map(createPane);
$("panes").append(...panes);
fillMenus();
const change = followUrl(show, (name) => STATE_NAMES.includes(name) && $("explorer"));
