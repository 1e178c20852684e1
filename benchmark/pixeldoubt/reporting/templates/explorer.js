const data = JSON.parse($("explorer-data").textContent);
const scales = Object.fromEntries(data.scales.map((scale) => [scale.layer, scale]));
const NO_TARGET = [217, 217, 217];

const shown = (value) => String(Number(value.toPrecision(4)));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

const TASK = {
  segmentation: {
    error: (prediction, truth) => Number(prediction !== truth),
    caption: (error) => `${percent(error)} wrong`,
    quality: (errors) => `accuracy ${percent(1 - mean(errors))}`,
  },
  depth: {
    error: (prediction, truth) => Math.abs(prediction - truth),
    caption: (error) => `mean error ${error.toPrecision(3)} m`,
    quality: (errors) => `RMSE ${Math.sqrt(mean(errors.map((error) => error ** 2))).toPrecision(3)} m`,
  },
}[data.task];

async function unpack(blob) {
  const deflated = Uint8Array.from(atob(blob), (letter) => letter.charCodeAt(0));
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = planes.length / 4;
  return new Float32Array(planes.map((_, at) => planes[(at % 4) * count + (at >> 2)]).buffer);
}

async function photoPixels(source, { width, height }) {
  const photo = element("img", { src: source });
  await photo.decode();
  const context = element("canvas", { width, height }).getContext("2d");
  context.drawImage(photo, 0, 0);
  return context.getImageData(0, 0, width, height).data;
}

/** One evaluation's layers of one image. `counted` lists the pixels that are scored, or else all. */
async function load(image, { blobs }) {
  const view = { photo: await photoPixels(data.blobs[blobs.photo], image), sorted: {} };
  const nothing = new Float32Array(image.width * image.height).fill(NaN);
  for (const layer of new Set([...Object.keys(scales), "prediction", "aleatoric", "epistemic"])) {
    view[layer] = layer in blobs ? await unpack(data.blobs[blobs[layer]]) : nothing;
  }
  view.total = view.aleatoric.map((value, at) => value + view.epistemic[at]);
  view.error = view.truth.map((truth, at) => (isNaN(truth + view.prediction[at]) ? NaN : TASK.error(view.prediction[at], truth)));
  const all = Uint32Array.from(view.truth.keys());
  const valid = all.filter((at) => !isNaN(view.truth[at]));
  return { ...view, hasErrors: valid.length > 0 && "prediction" in blobs, counted: valid.length ? valid : all };
}

function colourer(view, layer) {
  if (layer === "photo") return (at) => view.photo.subarray(4 * at, 4 * at + 3);
  const { colours, names, low, high, log } = scales[layer];
  const along = log ? (x) => Math.log(Math.max(x, low) / low) / Math.log(high / low) : (x) => (Math.max(x, low) - low) / (high - low);
  const index = names ? (x) => x : (x) => Math.min(Math.floor(along(x) * colours.length), colours.length - 1);
  return (at) => colours[index(view[layer][at])] ?? NO_TARGET;
}

function draw(pane, view) {
  const kind = $("kind").value;
  const uncertainty = view[kind || "total"];
  const sorted = (view.sorted[kind] ??= Float32Array.from(view.counted, (at) => uncertainty[at]).sort());
  const threshold = sorted[Math.ceil(($("keep").value * sorted.length) / 100) - 1];
  const drops = threshold < sorted.at(-1);

  const canvas = Object.assign(pane.querySelector("canvas"), { width: image.width, height: image.height });
  const picture = new ImageData(image.width, image.height);
  const [top, bottom] = [colourer(view, $("layer").value), colourer(view, $("under").value)];
  const blend = $("blend").value / 100;
  for (let at = 0; at < uncertainty.length; at++) {
    const [over, under] = [top(at), bottom(at)];
    const stripe = ((at % image.width) + Math.floor(at / image.width)) % 4 < 2 ? 110 : 150;
    for (let channel = 0; channel < 3; channel++) {
      const mixed = blend * over[channel] + (1 - blend) * under[channel];
      picture.data[4 * at + channel] = drops && uncertainty[at] > threshold ? stripe : mixed;
    }
    picture.data[4 * at + 3] = 255;
  }
  canvas.getContext("2d").putImageData(picture, 0, 0);

  const kept = view.counted.filter((at) => uncertainty[at] <= threshold);
  const quality = (pixels) => TASK.quality(Float64Array.from(pixels, (at) => view.error[at]));
  pane.querySelector(".kept").textContent = isNaN(threshold)
    ? `It gives no ${kind || "uncertainty"}.`
    : `Kept ${percent(kept.length / sorted.length)}, where ${kind} ≤ ${shown(threshold)}` +
      (view.hasErrors ? `: ${quality(kept)}, against ${quality(view.counted)} on all.` : ".");
}

function drawKey() {
  const { colours, names, low, high, log, unit } = scales[$("layer").value];
  const css = (colour) => `rgb(${colour})`;
  const swatch = (background, className = "") => element("i", { className, style: `background: ${background}` });
  $("key").replaceChildren(
    ...(names
      ? names.map((name, index) => element("span", {}, swatch(css(colours[index])), name))
      : [
          element("span", {}, low ? `≤ ${shown(low)}` : "0"),
          swatch(`linear-gradient(to right, ${colours.map(css)})`, "bar"),
          element("span", {}, `≥ ${shown(high)}`),
          element("span", { className: "quiet" }, log ? `${unit}, logarithmic` : unit),
        ]),
  );
}

function drawAll() {
  drawKey();
  views.forEach((view, index) => draw(panes[index], view));
}

/** Read out a pixel in every pane. Without one, the values are blank. */
function point(column, row) {
  const isOver = column !== undefined;
  views.forEach((view, index) => {
    const entries = [["pixel", isOver ? `x ${column * image.step}, y ${row * image.step}` : "none chosen"]];
    for (const { layer, names, unit } of data.scales) {
      const value = view[layer][row * image.width + column];
      const suffix = unit.match(/\((.*)\)$/)?.[1] ?? "";
      entries.push([layer, isNaN(value) ? "–" : (names?.[value] ?? `${shown(value)} ${suffix}`)]);
    }
    const cells = entries.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]);
    panes[index].querySelector(".values").replaceChildren(...cells);
    const style = `left: ${(100 * (column + 0.5)) / image.width}%; top: ${(100 * (row + 0.5)) / image.height}%`;
    Object.assign(panes[index].querySelector(".marker"), { hidden: !isOver, style });
  });
}

/** The greatest first, by the mean over the evaluations. Gives them in that order. */
function listImages() {
  const key = $("sort").value;
  const score = (each) => mean(each.views.map((view) => view.means[key] ?? NaN));
  const rank = (each) => (isNaN(score(each)) ? -Infinity : score(each));
  const caption = (value) => (isNaN(value) ? "" : key === "error" ? TASK.caption(value) : `mean ${nameOf(key)} ${shown(value)}`);
  const order = data.images.toSorted((one, other) => rank(other) - rank(one) || one.id.localeCompare(other.id, "en", { numeric: true }));
  if ($("images").dataset.sort === key) return order; // or the focus would be lost
  const buttons = order.map((each) =>
    element(
      "button",
      { title: each.id, onclick: () => change({ image: each.id, x: null, y: null }) },
      element("img", { src: data.blobs[each.views[0].blobs.photo], alt: "" }),
      element("b", {}, each.reasons.join(", ")),
      element("span", {}, each.id),
      element("span", { className: "quiet" }, caption(score(each))),
    ),
  );
  $("images").replaceChildren(...buttons);
  $("images").dataset.sort = key;
  return order;
}

async function show(state) {
  const order = listImages();
  const chosen = (wanted = order.find((each) => each.id === state.get("image")) ?? order[0]);
  for (const button of $("images").children) button.ariaPressed = String(button.title === chosen.id);
  if (chosen !== image) {
    const loaded = await Promise.all(chosen.views.map((view) => load(chosen, view)));
    if (wanted !== chosen) return; // a later choice has overtaken this one
    [image, views] = [chosen, loaded];
  }
  const picture = JSON.stringify([image.id, ...["layer", "under", "blend", "kind", "keep"].map((id) => $(id).value)]);
  if (picture !== drawn) drawAll();
  drawn = picture;
  cursor = state.has("x") ? inside(state.get("x") / image.step, state.get("y") / image.step) : [];
  point(...cursor);
  $("panes").dataset.image = image.id;
}

function inside(column, row) {
  const clamp = (value, count) => Math.max(0, Math.min(Math.floor(value) || 0, count - 1));
  return [clamp(column, image.width), clamp(row, image.height)];
}

/** The cursor stays where a click or a key leaves it. */
function moveCursor(column, row) {
  const [x, y] = inside(column, row).map((index) => index * image.step);
  change({ x, y }, "cursor");
}

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const nameOf = (layer) => layer.replace(/^score_/, "");
let wanted, image, drawn, cursor;
let views = [];
const panes = data.names.map((name) => {
  const pane = $("pane").content.firstElementChild.cloneNode(true);
  const canvas = pane.querySelector("canvas");
  const under = ({ offsetX, offsetY }) => inside((offsetX / canvas.clientWidth) * canvas.width, (offsetY / canvas.clientHeight) * canvas.height);
  pane.querySelector("figcaption").textContent = name;
  canvas.onpointermove = (event) => image && point(...under(event));
  canvas.onpointerdown = (event) => image && moveCursor(...under(event));
  canvas.onpointerleave = () => image && point(...cursor);
  canvas.onkeydown = (event) => {
    if (!image || !ARROWS[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [across, down] = ARROWS[event.key].map((step) => (event.shiftKey ? 10 * step : step));
    if (cursor.length) moveCursor(cursor[0] + across, cursor[1] + down);
    else moveCursor(image.width / 2, image.height / 2);
  };
  return pane;
});
$("panes").append(...panes);

const options = (layers) => layers.map((layer) => new Option(nameOf(layer), layer));
const measures = Object.keys(scales).filter((layer) => data.images.some(({ views }) => views.some(({ means }) => means[layer] != null)));
const precedence = (layer) => ["score_novelty", "total"].indexOf(layer);
const kinds = measures.filter((layer) => !["error", "disagreement"].includes(layer)).toSorted((a, b) => precedence(b) - precedence(a));
for (const id of ["layer", "under"]) $(id).append(...options(Object.keys(scales)));
$("sort").append(...options(measures), new Option("name", "name"));
$("kind").append(...options(kinds));
$("layer").value = kinds[0] ?? "error";
const change = followUrl(show);
