"use strict";
const HEADER = 21;
const ROLES = ["trainable", "state", "unknown", "average", "slot", "optimizer", "bookkeeping"];
const times = (ratio) => (ratio === null ? "?" : `${ratio.toFixed(2)}×`);

function drawSummary({ sizes, estimates }) {
  const cards = [
    ["On disk", bytes(sizes.disk_bytes)],
    ["Inference needs", bytes(sizes.sets.inference.bytes)],
    ["Optimizer slots", bytes(sizes.sets["optimizer-slot"].bytes)],
    ["Overhead", times(sizes.overhead)],
    ["Parameters", number(sizes.sets.inference.elements)],
  ];
  drawHeader(cards, sizes.summary);
  fill($("sets"), ["set", "variables", "parameters", "size", "source"],
    Object.entries(sizes.sets).map(([name, s]) => [name, number(s.variables), number(s.elements), bytes(s.bytes), s.source]));
  fill($("disk"), ["on disk", "bytes", "size"], sizes.disk.map((p) => [p.part, number(p.bytes), bytes(p.bytes)]));
  fill($("estimates"), ["optimizer", "checkpoint", "overhead", "training memory"],
    estimates.estimates.map((e) => [
      e.in_use ? make("b", {}, `${e.optimizer} (in use)`) : e.optimizer,
      bytes(e.checkpoint_bytes), times(e.overhead), bytes(e.training_bytes),
    ]));
  $("notes").textContent = estimates.notes.join(" ");
}

function drawFindings({ ok, findings, skipped, warnings }) {
  Object.assign($("verdict"), { textContent: ok ? "passes" : "fails", className: ok ? "passes" : "fails" });
  const item = (kind, rule, message, fix) => make("li", {}, make("b", { className: kind }, kind),
    make("div", {}, make("b", {}, rule), ` ${message} `, fix ? make(fix.startsWith("ckptinspect ") ? "code" : "span", {}, fix) : ""));
  $("findings").append(
    ...findings.map((f) => item(f.severity, f.rule, f.message, f.fix)),
    ...warnings.map((warning) => item("note", "", warning)),
    ...skipped.map((s) => item("skipped", s.rule, s.reason)));
  if (!$("findings").children.length) $("findings").replaceWith(make("p", {}, "No findings."));
}

const trail = [data.tree];

function place(element, box, origin = { x0: 0, y0: 0 }) {
  const [left, top, width, height] = [box.x0 - origin.x0, box.y0 - origin.y0, box.x1 - box.x0, box.y1 - box.y0];
  Object.assign(element.style, { left: `${left}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` });
  return element;
}

// Three levels: the scope's parts, their own parts, and the roles within each of those.
function layOut(scope) {
  const byRole = (node) => ({ node, children: ROLES.map((role) => ({ role, size: node.roles[role] || 0 })) });
  const parts = (node) => node.children || [node];
  // A part that would fill most of the picture is opened in place.
  const opened = (node) => (node.children && node.bytes * 2 > scope.bytes
    ? node.children.flatMap((part) => opened({ ...part, name: `${node.name}/${part.name}` }))
    : [node]);
  const tree = { children: parts(scope).flatMap(opened).sort((a, b) => b.bytes - a.bytes).map((node) => ({ node, children: parts(node).map(byRole) })) };
  const hasRoom = (box) => box.x1 - box.x0 > 44 && box.y1 - box.y0 > 2 * HEADER;
  return d3.treemap()
    .size([$("treemap").clientWidth, $("treemap").clientHeight])
    .tile((box, ...edges) => (box.depth < 2 ? d3.treemapSquarify.ratio(1.2) : d3.treemapDice)(box, ...edges))
    .paddingInner((box) => [5, 1, 0][box.depth])
    .paddingTop((box) => (box.depth === 1 && hasRoom(box) ? HEADER : 0))
    .round(true)(d3.hierarchy(tree).sum((leaf) => leaf.size || 0)).children;
}

function drawTile(box) {
  const { node } = box.data;
  const shares = ROLES.filter((role) => node.roles[role]).map((role) => `${role} ${bytes(node.roles[role])}`);
  const title = `${node.name}: ${bytes(node.bytes)} (${shares.join(", ")})`;
  const tile = place(make("button", { className: node.children ? "tile opens" : "tile", title, ariaLabel: title }), box);
  for (const leaf of box.leaves().filter((leaf) => leaf.x1 > leaf.x0 && leaf.y1 > leaf.y0)) {
    tile.append(place(make("i", { style: `background: var(--${leaf.data.role})` }), leaf, box));
  }
  for (const part of node.children ? box.children : []) {
    if (part.x1 - part.x0 > 56 && part.y1 - part.y0 > 20) tile.append(place(make("small", {}, part.data.node.name), part, box));
  }
  if (box.children[0].y0 > box.y0) {
    const name = box.x1 - box.x0 > 8 * (node.name.length + 10) ? node.name : node.name.split("/").at(-1);
    tile.append(make("b", {}, name, make("span", {}, bytes(node.bytes))));
  }
  if (node.children) tile.onclick = () => zoom([...trail, node]);
  return tile;
}

function drawTreemap() {
  $("treemap").replaceChildren(...layOut(trail.at(-1)).filter((box) => box.x1 > box.x0 && box.y1 > box.y0).map(drawTile));
  $("crumbs").replaceChildren(...trail.map((node, depth) =>
    make("button", { className: "link", onclick: () => zoom(trail.slice(0, depth + 1)) }, node.name)));
}

function zoom(path) {
  trail.splice(0, trail.length, ...path);
  drawTreemap();
  $("treemap").firstChild?.focus({ preventScroll: true });
}

const COLUMNS = [["name", 0], ["shape", 4], ["dtype", 3], ["elements", 4], ["size", 5], ["role", 6]];
const view = { column: 0, descending: false, limit: PAGE_ROWS };
const haystack = data.rows.map((row) => `${row[0]} ${row[1]} ${row[3]} ${row[6]}`.toLowerCase());

function drawVariables() {
  const words = $("search").value.toLowerCase().split(/\s+/);
  const rows = data.rows.filter((_, n) => words.every((word) => haystack[n].includes(word)));
  const field = COLUMNS[view.column][1];
  if (field) rows.sort((a, b) => (a[field] > b[field]) - (a[field] < b[field]));
  if (view.descending) rows.reverse();
  const titles = COLUMNS.map(([title], n) => make("button", { className: "link", onclick: () => sortBy(n) }, title));
  const cells = ([label, key, shape, dtype, elements, size, role]) =>
    [make("span", { title: key }, label), shape, dtype, number(elements), bytes(size), [swatch(role), role]];
  fill($("variables"), titles, rows.slice(0, view.limit).map(cells), (n) => n === 3 || n === 4);
  titles[view.column].parentNode.ariaSort = view.descending ? "descending" : "ascending";
  const cut = data.tensors > data.rows.length ? ` This page holds the ${number(data.rows.length)} largest of ${number(data.tensors)}.` : "";
  $("shown").textContent = `${number(Math.min(rows.length, view.limit))} of ${number(rows.length)} shown.${cut}`;
  $("more").hidden = rows.length <= view.limit;
  return titles;
}

function sortBy(column) {
  view.descending = column === view.column ? !view.descending : column === 3 || column === 4;
  view.column = column;
  drawVariables()[column].focus();
}

drawSummary(data);
drawFindings(data.audit);
$("legend").append(...ROLES.filter((role) => data.tree.roles[role]).map((role) => make("li", {}, swatch(role), role)));
drawTreemap();
drawVariables();
addEventListener("resize", drawTreemap);
$("treemap").onkeydown = (event) => {
  if (["Escape", "Backspace"].includes(event.key) && trail.length > 1) zoom(trail.slice(0, -1));
};
$("search").oninput = () => {
  view.limit = PAGE_ROWS;
  drawVariables();
};
$("more").onclick = () => {
  view.limit += 5 * PAGE_ROWS;
  drawVariables();
};
