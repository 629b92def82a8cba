"use strict";
const { steps } = data;
const LAYERS_AT_ONCE = 1000;
const LAYER_HEIGHT = 18;
const CURVE = { width: 540, height: 220, left: 72, right: 12, top: 10, bottom: 24 };

function figure(value) {
  if (value === null) return "?";
  return value >= 1e5 || (value > 0 && value < 1e-3) ? value.toExponential(1) : String(Number(value.toPrecision(4)));
}
const percent = (share) => (share === null ? "?" : share >= 10 ? `${figure(share)}×` : `${figure(Number((share * 100).toPrecision(3)))}%`);
const tick = ({ step, name }) => (step === null ? name : number(step));
const rangeOf = (values) => values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

// Places values between 0 and 1. A divergence spans many powers of ten, and would flatten the rest of a linear scale.
function scaleOf(values, fromZero) {
  const known = values.filter((value) => value !== null);
  const [least, high] = rangeOf(known.filter((value) => value > 0));
  if (high > 100 * least) {
    const span = Math.log(high) - Math.log(least);
    return { low: least, high, log: true, place: (value) => Math.max(0, (Math.log(value) - Math.log(least)) / span) };
  }
  const [low, top] = [fromZero ? 0 : rangeOf(known)[0], Math.max(high, 0)];
  return { low, high: top, log: false, place: (value) => (top > low ? (value - low) / (top - low) : 0) };
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// The places of the steps that get a label, if there is room for `count`.
function labelled(count) {
  const stride = Math.ceil(steps.length / Math.max(1, Math.floor(count)));
  return [...steps.keys()].filter((n) => n % stride === 0 && (n === 0 || n + stride / 2 <= steps.length));
}

function drawCurve(id, values, show, fromZero) {
  if (values.every((value) => value === null)) return $(id).append(make("p", { className: "muted" }, "Not measured."));
  const { width, height, left, right, top, bottom } = CURVE;
  const scale = scaleOf(values, fromZero);
  const band = (width - left - right) / steps.length;
  const x = (n) => left + band * (n + 0.5);
  const y = (value) => height - bottom - (height - top - bottom) * scale.place(value);
  const svg = shape("svg", { class: "curve", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Curve: ${id}` });
  for (const value of new Set([scale.low, scale.high])) {
    svg.append(shape("line", { x1: left, x2: width - right, y1: y(value), y2: y(value) }),
      shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, show(value)));
  }
  if (scale.log) svg.append(shape("text", { x: left - 6, y: height / 2, "text-anchor": "end" }, "log scale"));
  svg.append(...labelled(6).map((n) => shape("text", { x: x(n), y: height - 6, "text-anchor": "middle" }, tick(steps[n]))));
  let path = "";
  const dots = [];
  steps.forEach((step, n) => {
    const title = () => shape("title", {}, `${step.name}: ${show(values[n])}, ${step.status}`);
    if (step.status !== "ok") {
      svg.append(shape("rect", { class: step.status, x: x(n) - band / 2, y: top, width: band, height: height - top - bottom }, title()));
    }
    if (values[n] === null) return;
    // A checkpoint without a step has no place in the order, so no line leads to it.
    const isJoined = n > 0 && values[n - 1] !== null && step.step !== null;
    path += `${isJoined ? "L" : "M"}${x(n)} ${y(values[n])}`;
    dots.push(shape("circle", { class: step.status, cx: x(n), cy: y(values[n]), r: Math.min(4, Math.max(1.5, band / 2)) }, title()));
  });
  svg.append(shape("path", { d: path }), ...dots);
  $(id).append(svg);
}

const view = { limit: LAYERS_AT_ONCE, layers: [], row: 0, column: 0 };

// The canvas has one pixel for each cell, and the style stretches it.
function drawHeatMap() {
  const words = $("search").value.toLowerCase().split(/\s+/);
  const found = data.layers.filter(({ scope }) => words.every((word) => scope.toLowerCase().includes(word)));
  const layers = (view.layers = found.slice(0, view.limit));
  const measure = $("measure").value;
  const scale = scaleOf(layers.flatMap((layer) => layer[measure]), true);
  const style = getComputedStyle(document.documentElement);
  const [accent, error, still] = ["accent", "error", "slot"].map((name) => style.getPropertyValue(`--${name}`));
  const pen = Object.assign($("map"), { width: steps.length, height: layers.length }).getContext("2d");
  const paint = (n, row, fillStyle, globalAlpha) => Object.assign(pen, { fillStyle, globalAlpha }).fillRect(n, row, 1, 1);
  layers.forEach((layer, row) => layer[measure].forEach((value, n) => {
    if (layer.non_finite[n]) paint(n, row, error, 1);
    else if (value === 0) paint(n, row, still, 0.35);
    else if (value !== null) paint(n, row, accent, 0.12 + 0.88 * scale.place(value));
  }));
  $("layers").replaceChildren(...layers.map(({ scope, trained }) =>
    make("li", { title: scope }, scope, trained === false ? make("span", { className: "warning" }, " never moved") : "")));
  const show = measure === "moved" ? percent : figure;
  $("legend").replaceChildren(
    make("li", {}, show(scale.low), make("span", { className: "swatch ramp" }), show(scale.high), scale.log ? " (log scale)" : ""),
    make("li", {}, make("span", { className: "swatch", style: "background: var(--slot); opacity: 0.35" }), "exactly 0"),
    make("li", {}, swatch("error"), "NaN or Inf"),
    make("li", { className: "muted" }, "blank: not measured"));
  $("shown").textContent = `${number(layers.length)} of ${number(found.length)} layers shown.`;
  $("more").hidden = found.length <= view.limit;
  $("cursor").hidden = true;
  drawTicks();
}

function drawTicks() {
  $("ticks").replaceChildren(...labelled($("ticks").clientWidth / 90).map((n) =>
    make("span", { style: `left: ${(100 * n) / steps.length}%` }, tick(steps[n]))));
}

function choose(row, column) {
  if (!view.layers.length) return;
  view.row = Math.max(0, Math.min(row, view.layers.length - 1));
  const n = (view.column = Math.max(0, Math.min(column, steps.length - 1)));
  const layer = view.layers[view.row];
  const values = layer.non_finite[n] ? "NaN or Inf" : `norm ${figure(layer.norms[n])}, moved ${percent(layer.moved[n])}`;
  $("cell").textContent = `${layer.scope} in ${steps[n].name}: ${values}`;
  $("cursor").hidden = false;
  Object.assign($("cursor").style, { top: `${view.row * LAYER_HEIGHT}px`, left: `${(100 * n) / steps.length}%`, width: `${100 / steps.length}%` });
}

drawHeader(data.cards, data.summary);
$("culprits").append(...data.culprits.map(({ label, reason }) => make("li", {}, make("b", {}, label), `: ${reason}`)));
drawCurve("norm", steps.map((step) => step.weight_norm), figure, false);
drawCurve("moved", steps.map((step) => step.moved), percent, true);
drawHeatMap();
fill($("steps"), ["step", "checkpoint", "size", "norm", "moved", "status", "reason"],
  steps.map((s) => [s.step === null ? "" : number(s.step), s.name, bytes(s.disk_bytes), figure(s.weight_norm), percent(s.moved),
    make("b", { className: s.status }, s.status), s.reason ?? ""]),
  (n) => [0, 2, 3, 4].includes(n));
$("warnings").append(...data.warnings.map((warning) => make("li", {}, warning)));

addEventListener("resize", drawTicks);
matchMedia("(prefers-color-scheme: dark)").onchange = drawHeatMap;
$("measure").onchange = drawHeatMap;
$("search").oninput = () => {
  view.limit = LAYERS_AT_ONCE;
  drawHeatMap();
};
$("more").onclick = () => {
  view.limit += LAYERS_AT_ONCE;
  drawHeatMap();
};
$("map").onpointermove = $("map").onpointerdown = ({ offsetX, offsetY }) =>
  choose(Math.floor(offsetY / LAYER_HEIGHT), Math.floor((offsetX / $("map").clientWidth) * steps.length));
$("map").onkeydown = (event) => {
  const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!move) return;
  event.preventDefault();
  choose(view.row + move[0], view.column + move[1]);
  $("cursor").scrollIntoView({ block: "nearest" });
};
