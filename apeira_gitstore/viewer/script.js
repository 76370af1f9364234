"use strict";
// Text from the history reaches the page only as text nodes, never as markup.

const { title, entries, branches } = JSON.parse(byId("data").textContent);
const PAGE = 200; // Entries drawn at a time, which keeps a long branch quick.
const MOST_RESULTS = 200;
const ROW = 52;
const LANE = 14;
const MOST_LANES = 6;
const SPOKEN = ["user", "assistant", "event"];
let shown = [];

function byId(id) {
  return document.getElementById(id);
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(className, action, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", action);
  return made;
}

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function counted(number, one, many) {
  return `${number.toLocaleString()} ${number === 1 ? one : many}`;
}

function pathTo(place) {
  const path = [];
  for (; place >= 0; place = entries[place].parent) path.push(entries[place]);
  return path.reverse();
}

// Each entry belongs to the first branch that leads through it, and later ones fork from that.
function arrange() {
  for (const each of entries) each.depth = (entries[each.parent]?.depth ?? 0) + 1;
  const roots = [];
  for (const branch of branches) {
    let place = branch.tip;
    for (; place >= 0 && !entries[place].branch; place = entries[place].parent) {
      entries[place].branch = branch;
      if (entries[place].kind === "user") branch.opening = entries[place].text;
    }
    branch.length = entries[branch.tip]?.depth ?? 0;
    branch.forkedAt = entries[place]?.depth;
    branch.source = entries[place]?.branch;
    branch.forks = [];
    (branch.source?.forks ?? roots).push(branch);
  }
  const rows = [];
  for (const stack = roots.reverse(); stack.length; ) {
    const branch = stack.pop();
    branch.lane = branch.source ? Math.min(branch.source.lane + 1, MOST_LANES) : 0;
    branch.y = rows.push(branch) * ROW - ROW / 2;
    stack.push(...branch.forks.sort((a, b) => b.forkedAt - a.forkedAt));
  }
  return rows;
}

function drawTree(rows) {
  const x = (branch) => 18 + branch.lane * LANE;
  const drawing = shape("svg", { width: 30 + MOST_LANES * LANE, height: rows.length * ROW });
  for (const branch of rows) {
    const { source, y } = branch;
    if (source) {
      drawing.append(shape("path", { d: `M${x(source)} ${source.y}V${y - 10}q0 10 10 10H${x(branch)}` }));
    }
    drawing.append(shape("circle", { cx: x(branch), cy: y, r: 4.5 }));
    const facts = [source ? `${branch.forkedAt} shared + ${branch.length - branch.forkedAt}` : counted(branch.length, "entry", "entries")];
    if (branch.opening) facts.push(branch.opening.slice(0, 80));
    const name = element("span", "name", branch.kept ? `no branch (${branch.name})` : branch.name);
    const open = button("open", () => show([branch]), name, element("small", "", facts.join(" · ")));
    const beside = button("beside", () => show([shown[0], branch]), "compare");
    branch.row = element("div", branch.kept ? "branch kept" : "branch", open, beside);
    branch.row.style.paddingLeft = `${x(branch) + 14}px`;
    byId("tree").append(branch.row);
  }
  byId("tree").append(drawing);
}

function drawEntry(entry) {
  const when = entry.time ? new Date(entry.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }) : "";
  const caption = element("small", "", [entry.note, when, entry.id.slice(0, 8)].filter(Boolean).join(" · "));
  const text = element("div", "text", entry.text);
  const classes = `entry ${entry.kind}${entry.failed ? " failed" : ""}`;
  if (SPOKEN.includes(entry.kind)) return element("article", classes, text, caption);
  const summary = element("summary", "", `${entry.kind}: ${entry.text.slice(0, 160)}`);
  return element("details", classes, summary, text, caption);
}

function drawPane(branch, path, sharedLength, found) {
  const chat = element("div", "chat");
  const draw = (from, to) =>
    path.slice(from, to).flatMap((entry) => {
      const drawn = drawEntry(entry);
      drawn.classList.toggle("shared", entry.depth <= sharedLength);
      if (entry === found) drawn.classList.add("found");
      if (entry === found) drawn.open = true;
      return entry.depth === sharedLength ? [drawn, element("div", "parting", "they part here")] : [drawn];
    });
  const centre = found?.depth ?? (sharedLength >= 0 ? sharedLength : path.length);
  let start = Math.max(0, centre - PAGE / 2);
  let end = start + PAGE;
  const label = () => {
    earlier.textContent = `${start.toLocaleString()} earlier`;
    later.textContent = `${(path.length - end).toLocaleString()} later`;
    earlier.hidden = start === 0;
    later.hidden = end >= path.length;
  };
  const earlier = button("more", () => {
    const [before, fromBottom] = [start, chat.scrollHeight - chat.scrollTop];
    start = Math.max(0, start - PAGE);
    earlier.after(...draw(start, before));
    label();
    chat.scrollTop = chat.scrollHeight - fromBottom;
  });
  const later = button("more", () => {
    later.before(...draw(end, (end += PAGE)));
    label();
  });
  chat.append(earlier, ...draw(start, end), later);
  label();
  const header = element("header", "", element("h2", "", branch.name), element("small", "", counted(path.length, "entry", "entries")));
  if (shown.length > 1) header.append(button("", () => show(shown.filter((each) => each !== branch)), "Close"));
  return element("section", "pane", header, chat);
}

function show(chosen, found) {
  shown = [...new Set(chosen)];
  const paths = shown.map((branch) => pathTo(branch.tip));
  let sharedLength = paths.length > 1 ? 0 : -1;
  while (paths[1]?.[sharedLength] && paths[0][sharedLength] === paths[1][sharedLength]) sharedLength++;
  byId("panes").replaceChildren(...shown.map((branch, side) => drawPane(branch, paths[side], sharedLength, found)));
  for (const branch of branches) branch.row.classList.toggle("shown", shown.includes(branch));
  for (const chat of document.querySelectorAll(".chat")) {
    const mark = chat.querySelector(".found, .parting");
    if (mark) mark.scrollIntoView({ block: "center" });
    else if (sharedLength < 0) chat.scrollTop = chat.scrollHeight;
  }
}

function drawResult(entry, wanted) {
  const at = entry.folded.indexOf(wanted);
  const [start, end] = [Math.max(0, at - 40), at + wanted.length];
  const { text } = entry;
  const place = element("small", "", `${entry.branch.name} · ${entry.kind}`);
  const excerpt = [text.slice(start, at), element("mark", "", text.slice(at, end)), text.slice(end, end + 60)];
  return button("match", () => show([entry.branch], entry), place, ...excerpt);
}

function search() {
  const wanted = byId("search").value.toLowerCase();
  byId("tree").hidden = Boolean(wanted);
  byId("results").hidden = !wanted;
  if (!wanted) return;
  const found = entries.filter((entry) => (entry.folded ??= entry.text.toLowerCase()).includes(wanted));
  const cut = found.length > MOST_RESULTS ? `, of which the first ${MOST_RESULTS}` : "";
  byId("results").replaceChildren(
    element("p", "", counted(found.length, "match", "matches") + cut),
    ...found.slice(0, MOST_RESULTS).map((entry) => drawResult(entry, wanted)),
  );
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
}

document.title = byId("title").textContent = title;
byId("search").addEventListener("input", search);
byId("theme").addEventListener("click", switchTheme);
drawTree(arrange());
if (branches.length) show([branches[0]]);
else byId("panes").append(element("p", "chat", "Nothing has been said yet."));
