"use strict";
const HEADER = 21;
const ROLES = ["trainable", "state", "unknown", "average", "slot", "optimizer", "bookkeeping"];
const MARK = "▲";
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
    ? node.children.flatMap((part) => opened({ ...part, name: node.name + data.separator + part.name }))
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

// For each name, the shortest run of its last parts that no other name ends with.
function uniqueEndings(names) {
  const endings = names.map((name) => name.split(data.separator).map((_, n, parts) => parts.slice(-n - 1).join(data.separator)));
  const uses = new Map();
  for (const ending of endings.flat()) uses.set(ending, (uses.get(ending) || 0) + 1);
  return endings.map((own) => own.find((ending) => uses.get(ending) === 1) ?? own.at(-1));
}

// Leaves out the first words where another title starts with them too: "block_12/kernel" becomes "…12/kernel".
function withoutSharedStart(title, titles) {
  const firstPart = title.split(data.separator)[0];
  const starts = [...firstPart.matchAll(/[-_. ](?=[^-_. ])/g)].map((match) => firstPart.slice(0, match.index + 1));
  const shared = starts.findLast((start) => start.length > 2 && titles.some((other) => other !== title && other.startsWith(start)));
  return shared ? `…${title.slice(shared.length)}` : title;
}

// For each name, titles that tell it from the others, the longest first.
function titlesFor(names) {
  const endings = uniqueEndings(names);
  const short = endings.map((ending) => withoutSharedStart(ending, endings));
  const isUnique = (title) => short.indexOf(title) === short.lastIndexOf(title);
  return names.map((name, n) => [name, endings[n], isUnique(short[n]) ? short[n] : endings[n]]);
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "600 12px system-ui, sans-serif";
const firstThatFits = (titles, width) => titles.find((title) => ruler.measureText(title).width <= width) ?? titles.at(-1);

function drawTile(box, titles) {
  const { node } = box.data;
  const marks = node.marked ? `; ${number(node.marked)} ${node.marked === 1 ? "variable" : "variables"} with findings` : "";
  const shares = ROLES.filter((role) => node.roles[role]).map((role) => `${role} ${bytes(node.roles[role])}`);
  const title = `${node.name}: ${bytes(node.bytes)} (${shares.join(", ")})${marks}`;
  const tile = place(make("button", { className: node.children ? "tile opens" : "tile", title, ariaLabel: title }), box);
  for (const leaf of box.leaves().filter((leaf) => leaf.x1 > leaf.x0 && leaf.y1 > leaf.y0)) {
    tile.append(place(make("i", { style: `background: var(--${leaf.data.role})` }), leaf, box));
  }
  const parts = node.children ? box.children : [];
  titlesFor(parts.map((part) => part.data.node.name)).forEach((partTitles, n) => {
    const part = parts[n];
    const width = part.x1 - part.x0;
    if (width > 56 && part.y1 - part.y0 > 20) tile.append(place(make("small", {}, firstThatFits(partTitles, width - 8)), part, box));
  });
  if (box.children[0].y0 > box.y0) {
    const size = bytes(node.bytes);
    const name = firstThatFits(titles, box.x1 - box.x0 - ruler.measureText(size).width - 18);
    tile.append(make("b", {}, name, make("span", {}, size)));
  }
  if (node.marked) tile.append(make("span", { className: "mark" }, MARK));
  if (node.children) tile.onclick = () => zoom([...trail, node]);
  return tile;
}

function drawTreemap() {
  const boxes = layOut(trail.at(-1)).filter((box) => box.x1 > box.x0 && box.y1 > box.y0);
  const titles = titlesFor(boxes.map((box) => box.data.node.name));
  $("treemap").replaceChildren(...boxes.map((box, n) => drawTile(box, titles[n])));
  $("crumbs").replaceChildren(...trail.map((node, depth) =>
    make("button", { className: "link", onclick: () => zoom(trail.slice(0, depth + 1)) }, node.name)));
}

function zoom(path) {
  trail.splice(0, trail.length, ...path);
  drawTreemap();
  $("treemap").firstChild?.focus({ preventScroll: true });
}

const COLUMNS = [["name", 0], ["shape", 4], ["dtype", 3], ["elements", 4], ["size", 5], ["role", 6]];
const findingsOf = (row) => row[7].map((position) => data.audit.findings[position]);
if (data.rows.some((row) => row[7].length)) COLUMNS.push(["findings", 8]);
for (const row of data.rows) row[8] = findingsOf(row).map((finding) => finding.rule).join(" ");
const view = { column: 0, descending: false, limit: PAGE_ROWS };
const haystack = data.rows.map((row) => `${row[0]} ${row[1]} ${row[3]} ${row[6]} ${row[8]}`.toLowerCase());

function drawVariables() {
  const words = $("search").value.toLowerCase().split(/\s+/);
  const rows = data.rows.filter((_, n) => words.every((word) => haystack[n].includes(word)));
  const field = COLUMNS[view.column][1];
  if (field) rows.sort((a, b) => (a[field] > b[field]) - (a[field] < b[field]));
  if (view.descending) rows.reverse();
  const titles = COLUMNS.map(([title], n) => make("button", { className: "link", onclick: () => sortBy(n) }, title));
  const mark = (finding) => make("div", { className: finding.severity, title: `${finding.severity}: ${finding.message}` }, `${MARK} ${finding.rule}`);
  const cells = (row) => {
    const [label, key, shape, dtype, elements, size, role] = row;
    const facts = [make("span", { title: key }, label), shape, dtype, number(elements), bytes(size), [swatch(role), role]];
    return [...facts, findingsOf(row).map(mark)].slice(0, COLUMNS.length);
  };
  fill($("variables"), titles, rows.slice(0, view.limit).map(cells), (n) => n === 3 || n === 4);
  titles[view.column].parentNode.ariaSort = view.descending ? "descending" : "ascending";
  const cut = data.tensors > data.rows.length ? ` This page has ${number(data.rows.length)} of ${number(data.tensors)} variables: those with findings, then the largest.` : "";
  $("shown").textContent = `${number(Math.min(rows.length, view.limit))} of ${number(rows.length)} shown.${cut}`;
  $("more").hidden = rows.length <= view.limit;
  return titles;
}

function sortBy(column) {
  view.descending = column === view.column ? !view.descending : ["elements", "size", "findings"].includes(COLUMNS[column][0]);
  view.column = column;
  drawVariables()[column].focus();
}

drawSummary(data);
drawFindings(data.audit);
$("legend").append(...ROLES.filter((role) => data.tree.roles[role]).map((role) => make("li", {}, swatch(role), role)));
if (data.tree.marked) $("legend").append(make("li", {}, `${MARK} has findings`));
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
