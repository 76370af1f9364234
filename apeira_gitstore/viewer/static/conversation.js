// Showing the conversation at the address: one branch, two side by side, or the diffs of one file.

const BLOCKS_AT_ONCE = 100;

const pane = new Drawing();

/** What is being read: the conversation, its branch, and what the reader has done with it. */
let reading = null;

function readingPlace() {
  if (!reading) return null;
  const { key, unfolded, asWritten, windows } = reading;
  return {
    key,
    unfolded: [...unfolded],
    asWritten: [...asWritten],
    windows: structuredClone(windows),
  };
}

/** Show a conversation. It goes to the `saved` place, else the message, else where it was left. */
function showConversation(conversation, fields, { saved, isRefresh, hasParent }) {
  const { branch, other, target, notices } = locate(conversation, fields);
  const place = { c: conversation.id, b: branch.name, vs: other?.name, f: fields.f };
  const key = JSON.stringify(place);
  const scroller = byId("messages");
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
  const isSame = reading?.key === key;
  const earlier = saved?.reading?.key === key ? saved : null;
  const restored = earlier ?? (isSame || target ? null : places.get(key));
  if (restored || !isSame) reading = newReading(key, restored?.reading);
  const path = pathOf(conversation, branch);
  Object.assign(reading, { conversation, branch, other, path, place, notices, hasParent });
  reading.sides = sidesOf(reading);
  if (isRefresh && isSame) {
    drawConversation();
    if (wasAtEnd && !other) scroller.scrollTop = scroller.scrollHeight;
    return;
  }
  reading.found = target?.id;
  reading.words = [...wordsIn(fields.q), ...wordsIn(fields.w)];
  if (target && !restored) reveal(target);
  drawConversation();
  if (restored) scroller.scrollTop = restored.top;
  else if (target) scrollToFound();
  else if (!isSame) scroller.scrollTop = opensAtEnd() ? scroller.scrollHeight : 0;
}

function newReading(key, saved) {
  return {
    key,
    unfolded: new Set(saved?.unfolded),
    asWritten: new Set(saved?.asWritten),
    windows: structuredClone(saved?.windows ?? {}),
    words: [],
  };
}

/** Find the branches and the message that an address names, and say which of them are gone. */
function locate(conversation, { b, vs, m, f, from }) {
  const named = (name) => conversation.branches.find((each) => each.name === name);
  const isWanted = (entry) => (m ? entry.id === m : from && entry.subagent === from);
  const has = (branch) => branch && pathOf(conversation, branch).find(isWanted);
  const notices = [...conversation.problems];
  let branch = named(b);
  if (b && !branch) notices.push(`There is no branch ${b} any more.`);
  let target = has(branch) || has(named(vs));
  if (!target) {
    target = conversation.entries.find(isWanted);
    if (target) branch = branchWith(conversation, target);
  }
  if (!branch && f)
    branch = conversation.branches.find((e) => changedFiles(pathOf(conversation, e)).has(f));
  branch ??= conversation.branches[0] ?? { name: "", tip: -1 };
  if (m && !target)
    notices.push("That message is not in this conversation. It may have been erased.");
  return { branch, other: named(vs) === branch ? undefined : named(vs), target, notices };
}

/** Return the blocks of each pane. A comparison has the last shared one, and each branch's own. */
function sidesOf({ conversation, path, other, place }) {
  if (place.f) {
    const edits = rowsOf(path).filter((row) => row.entry.files?.includes(place.f));
    return { whole: edits.map((row) => [row]) };
  }
  if (!other) return { whole: blocksOf(path) };
  const theirs = pathOf(conversation, other);
  const shared = sharedLength(path, theirs);
  return {
    shared: blocksOf(path.slice(0, shared)).slice(-1),
    left: blocksOf(path.slice(shared)),
    right: blocksOf(theirs.slice(shared)),
  };
}

function sharedLength(ours, theirs) {
  let length = 0;
  while (length < ours.length && ours[length] === theirs[length]) length++;
  return length;
}

const opensAtEnd = () => !reading.place.f && reading.sides.whole?.length > BLOCKS_AT_ONCE;

/** Choose which blocks of a long pane to draw. With no `end`, new ones are drawn as they come. */
function windowAround(blocks, at) {
  const start = Math.max(0, Math.min(at - BLOCKS_AT_ONCE / 4, blocks.length - BLOCKS_AT_ONCE));
  return { start, end: endAt(blocks, start + BLOCKS_AT_ONCE) };
}

const endAt = (blocks, end) => (end < blocks.length ? end : null);

/** Have an entry drawn and unfolded, in a form that shows the words of the search. */
function reveal(target) {
  for (const [side, blocks] of Object.entries(reading.sides)) {
    const at = blocks.findIndex((rows) => rows.some((row) => isRowOf(row, target.id)));
    if (at < 0) continue;
    const shown = reading.windows[side];
    if (!shown || at < shown.start || at >= (shown.end ?? Infinity)) {
      reading.windows[side] = windowAround(blocks, at);
    }
    const row = blocks[at].find((each) => isRowOf(each, target.id));
    if (blocks[at].length > 1) reading.unfolded.add(runKey(blocks[at]));
    if (opensByItself(row)) reading.unfolded.delete(row.entry.id);
    else reading.unfolded.add(row.entry.id);
    if (hidesWords(target, reading.words)) reading.asWritten.add(target.id);
  }
}

function scrollToFound() {
  const found = byId("messages").querySelector(".found");
  const mark = found?.querySelector("mark");
  if (mark) mark.scrollIntoView({ block: "center" });
  else found?.scrollIntoView({ block: "start" });
}

/** Go to the first entry, with 0, or to the last, with -1. */
function goToEnd(end) {
  const entry = reading?.path.at(end);
  if (entry) go({ ...reading.place, vs: null, f: null, m: entry.id });
}

function toggle(set, key) {
  const stop = document.activeElement.closest(".entry")?.dataset.key;
  if (!set.delete(key)) set.add(key);
  drawConversation();
  const stops = [...byId("messages").querySelectorAll(".entry")];
  stops.find((each) => each.dataset.key === stop)?.focus({ preventScroll: true });
}

function drawConversation() {
  drawHeading();
  pane.begin();
  const keep = (key, data, draw) => pane.keep(key, [reading.key, data], draw);
  const parts = reading.sides.whole ? drawWhole(keep) : drawComparison(keep);
  setChildren(byId("messages"), parts);
}

function drawWhole(keep) {
  const { place, sides } = reading;
  const text = `${count(sides.whole.length, "change")} to ${place.f}`;
  const back = link("", { ...place, f: null }, "Show the whole conversation");
  const top = place.f && keep("file", text, () => element("h2", {}, span("", text), back));
  return [pane.fill("whole", "pane", [top, ...drawWindow("whole")])];
}

function drawComparison(keep) {
  const { conversation, branch, other, path, place } = reading;
  const shared = sharedLength(path, pathOf(conversation, other));
  const drawSide = (side, each) => {
    const title = `${each.name}: ${count(pathOf(conversation, each).length - shared, "entry", "entries")}`;
    const top = keep(`${side} title`, title, () => element("h2", {}, title));
    return pane.fill(side, "pane", [top, ...drawWindow(side)]);
  };
  const drawIntroduction = () => {
    const text = `${count(shared, "shared entry", "shared entries")}, ending with:`;
    return link("fork", { ...place, vs: null, m: path[shared - 1].id }, text);
  };
  const introduction = shared && keep("introduction", shared, drawIntroduction);
  return [
    pane.fill("shared", "pane shared", [introduction, ...drawWindow("shared")]),
    pane.fill("sides", "sides", [drawSide("left", branch), drawSide("right", other)]),
  ];
}

/** Draw a part of a pane's blocks, with buttons for the rest. */
function drawWindow(side) {
  const blocks = reading.sides[side];
  if (!(reading.windows[side]?.start < blocks.length)) {
    reading.windows[side] = windowAround(blocks, opensAtEnd() ? blocks.length : 0);
  }
  const { start } = reading.windows[side];
  const end = Math.min(reading.windows[side].end ?? Infinity, blocks.length);
  const drawButton = (direction, amount, onclick) => {
    const text = `Show ${direction} (${amount.toLocaleString("en")})`;
    const draw = () => element("button", { className: "more", onclick }, text);
    return amount > 0 && pane.keep(`${side} ${direction}`, text, draw);
  };
  return [
    drawButton("earlier", start, (event) => showEarlier(side, event.target.nextSibling)),
    ...blocks.slice(start, end).flatMap((rows) => drawBlock(rows, `${reading.key} ${side}`)),
    drawButton("later", blocks.length - end, () => showLater(side)),
  ];
}

function showEarlier(side, first) {
  const shown = reading.windows[side];
  const before = first.getBoundingClientRect().top;
  shown.start = Math.max(0, shown.start - BLOCKS_AT_ONCE);
  drawConversation();
  byId("messages").scrollTop += first.getBoundingClientRect().top - before;
}

function showLater(side) {
  const shown = reading.windows[side];
  shown.end = endAt(reading.sides[side], shown.end + BLOCKS_AT_ONCE);
  drawConversation();
}
