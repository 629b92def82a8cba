"use strict";
// Names come from the checkpoint, so they only ever enter the page as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const PAGE_ROWS = 200;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function bytes(count) {
  if (count === null) return "?";
  let unit = 0;
  for (; count >= 1023.95 && unit < 5; unit++) count /= 1024;
  return unit ? `${count.toFixed(1)} ${" KMGTP"[unit]}iB` : `${count} B`;
}
const number = (count) => count.toLocaleString("en-US");
const swatch = (role) => make("span", { className: "swatch", style: `background: var(--${role})` });

function fill(table, titles, rows, isNumber = (column) => column > 0) {
  const line = (tag, cells) =>
    make("tr", {}, ...cells.map((cell, n) => make(tag, { className: isNumber(n) ? "number" : "" }, ...[cell].flat())));
  table.replaceChildren(make("thead", {}, line("th", titles)), make("tbody", {}, ...rows.map((row) => line("td", row))));
}

function drawHeader(cards, summary) {
  document.title = $("path").textContent = data.path;
  $("description").textContent = data.description;
  $("cards").append(...cards.map(([title, value]) => make("div", {}, make("dt", {}, title), make("dd", {}, value))));
  $("summary").textContent = summary.join(" ");
}
