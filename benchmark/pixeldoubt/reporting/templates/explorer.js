const $ = (id) => document.getElementById(id);
const data = JSON.parse($("explorer-data").textContent);
const scales = Object.fromEntries(data.scales.map((scale) => [scale.layer, scale]));
const NO_TARGET = [217, 217, 217];

const shown = (value) => String(Number(value.toPrecision(4)));
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

const TASK = {
  segmentation: {
    error: (prediction, truth) => Number(prediction !== truth),
    quality: (errors) => `accuracy ${percent(1 - mean(errors))}`,
  },
  depth: {
    error: (prediction, truth) => Math.abs(prediction - truth),
    quality: (errors) => `RMSE ${Math.sqrt(mean(errors.map((error) => error ** 2))).toPrecision(3)} m`,
  },
}[data.task];

/** Text is only ever added as text. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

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
    const entries = [["pixel", isOver ? `x ${column * image.step}, y ${row * image.step}` : "point at the image"]];
    for (const { layer, names, unit } of data.scales) {
      const value = view[layer][row * image.width + column];
      const suffix = unit.match(/\((.*)\)/)?.[1] ?? "";
      entries.push([layer, isNaN(value) ? "–" : (names?.[value] ?? `${shown(value)} ${suffix}`)]);
    }
    const cells = entries.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]);
    panes[index].querySelector(".values").replaceChildren(...cells);
    const style = `left: ${(100 * (column + 0.5)) / image.width}%; top: ${(100 * (row + 0.5)) / image.height}%`;
    Object.assign(panes[index].querySelector(".marker"), { hidden: !isOver, style });
  });
}

/** The worst first, by the mean over the evaluations. */
function listImages() {
  const key = $("sort").value;
  const score = (each) => (key ? mean(each.views.map((view) => view.means[key] ?? NaN)) : NaN);
  const order = data.images.toSorted((one, other) => (score(other) || 0) - (score(one) || 0));
  const buttons = order.map((each) =>
    element(
      "button",
      { title: each.id, ariaPressed: String(each === wanted), onclick: () => choose(each) },
      element("img", { src: data.blobs[each.views[0].blobs.photo], alt: "" }),
      element("span", {}, each.id),
      element("span", { className: "quiet" }, isNaN(score(each)) ? "" : shown(score(each))),
    ),
  );
  $("images").replaceChildren(...buttons);
}

async function choose(chosen) {
  wanted = chosen;
  for (const button of $("images").children) button.ariaPressed = String(button.title === chosen.id);
  const loaded = await Promise.all(chosen.views.map((view) => load(chosen, view)));
  if (wanted !== chosen) return; // a later click has overtaken this one
  [image, views] = [chosen, loaded];
  drawAll();
  point();
  $("panes").dataset.image = image.id;
}

let wanted, image;
let views = [];
const panes = data.names.map((name) => {
  const pane = $("pane").content.firstElementChild.cloneNode(true);
  const canvas = pane.querySelector("canvas");
  pane.querySelector("figcaption").textContent = name;
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) => {
    const cell = (offset, extent, count) => Math.max(0, Math.min(Math.floor((offset / extent) * count), count - 1));
    point(cell(offsetX, canvas.clientWidth, canvas.width), cell(offsetY, canvas.clientHeight, canvas.height));
  };
  return pane;
});
$("panes").append(...panes);
for (const id of ["layer", "under"]) $(id).append(...data.scales.map(({ layer }) => new Option(layer)));
const measures = Object.keys(scales).filter((layer) => data.images.some(({ views }) => views.some(({ means }) => layer in means)));
const precedence = (layer) => ["score_novelty", "total"].indexOf(layer);
const kinds = measures.filter((layer) => !["error", "disagreement"].includes(layer)).toSorted((a, b) => precedence(b) - precedence(a));
$("sort").append(...measures.map((layer) => new Option(layer)));
$("kind").append(...kinds.map((layer) => new Option(layer)));
$("layer").value = kinds[0] ?? "error";
for (const id of ["layer", "under", "blend", "kind", "keep"]) $(id).oninput = drawAll;
$("sort").oninput = listImages;
listImages();
choose(data.images[0]);
