// Drawing the blocks of the conversation that is being read: messages, calls, and runs of calls.

const LABELS = { compact: "Summary", event: "Turn", custom: "Entry" };
const MOST_RIVALS = 5;

const labelOf = (entry) => LABELS[entry.kind] ?? entry.kind[0].toUpperCase() + entry.kind.slice(1);
const runKey = (rows) => `run-${rows[0].entry.id}`;

/** Draw a block. `side` tells apart the panes, which may have copies of the same entries. */
function drawBlock(rows, side) {
  const forks = drawForks(rows, side);
  const key = runKey(rows);
  if (rows.length === 1) {
    // A call that is being read stays open when the next one makes it part of a run.
    if (reading.unfolded.has(rows[0].entry.id)) reading.unfolded.add(key);
    return [drawRow(rows[0], side), forks];
  }
  const isOpen = reading.unfolded.has(key);
  const line = runLine(rows);
  const heading = pane.keep(`${side} ${key}`, [line, isOpen], () => drawRunLine(key, line, isOpen));
  if (!isOpen) return [heading, forks];
  const inner = rows.map((row) => drawRow(row, side));
  return [heading, pane.fill(`${side} ${key} rows`, "steps", inner), forks];
}

/** Say what a run has, as in "5 calls" and "Read ×3, Edit, Bash". */
function runLine(rows) {
  const calls = rows.map((row) => row.entry).filter((entry) => entry.kind === "call");
  const names = calls.length
    ? calls.map((each) => each.tool)
    : rows.map((row) => labelOf(row.entry));
  const tally = [...Map.groupBy(names, (name) => name)].map(([name, { length }]) =>
    length > 1 ? `${name} ×${length}` : name,
  );
  return {
    id: rows[0].entry.id,
    amount: calls.length ? count(calls.length, "call") : count(rows.length, "entry", "entries"),
    tally:
      calls.length === 1 ? `${calls[0].verb ?? "$"} ${calls[0].subject ?? ""}` : tally.join(", "),
    failures: rows.filter(hasFailed).length,
    subagents: calls.filter((each) => each.subagent).length,
  };
}

function drawRunLine(key, line, isOpen) {
  const parts = [
    element("b", {}, line.amount),
    span("brief", line.tally),
    line.subagents && span("badge", count(line.subagents, "subagent")),
    line.failures && span("badge trouble", `${line.failures} failed`),
  ];
  return drawStop("run", key, line.id, drawFold(key, isOpen, parts));
}

/** Make an element at which the arrow keys stop. */
function drawStop(className, key, id, ...children) {
  const stop = element("article", { className: `entry ${className}`, tabIndex: -1 }, ...children);
  Object.assign(stop.dataset, { key, id });
  return stop;
}

/** Make a line that folds and unfolds. */
function drawFold(key, isOpen, parts) {
  const properties = { className: "fold", tabIndex: -1, ariaExpanded: String(isOpen) };
  return element(
    "button",
    { ...properties, onclick: () => toggle(reading.unfolded, key) },
    ...parts,
  );
}

function drawRow(row, side) {
  const { entry, result } = row;
  const isFound = isRowOf(row, reading.found);
  const state = {
    isFound,
    words: isFound ? reading.words : [],
    // A call among a file's diffs, or one with an image, is open until it is folded.
    isOpen: reading.unfolded.has(entry.id) !== opensByItself(row),
    asWritten: [entry, result].map((each) => reading.asWritten.has(each?.id)),
  };
  return pane.keep(`${side} ${entry.id}`, [row, state], () => {
    const stop = SPOKEN_KINDS.has(entry.kind) ? drawMessage(entry, state) : drawStep(row, state);
    stop.classList.toggle("found", isFound);
    return stop;
  });
}

const opensByItself = (row) => Boolean(reading.place.f || (row.result ?? row.entry).images);

function drawMessage(entry, state) {
  const badge = entry.trouble && span("badge trouble", entry.trouble);
  const about = drawAbout(entry, [element("b", {}, labelOf(entry)), badge], entry);
  const body = drawBody(entry, state.asWritten[0], state.words);
  return drawStop(entry.kind, entry.id, entry.id, about, body);
}

/** Draw a call with its result, or another entry that is folded to one line. */
function drawStep(row, state) {
  const { entry, result } = row;
  const parts = [...headlineOf(entry), hasFailed(row) && span("badge trouble", "failed")];
  const subagent = entry.subagent && link("badge", { c: entry.subagent }, "Open subagent");
  const line = box("line", drawFold(entry.id, state.isOpen, parts), subagent);
  const stop = drawStop(`step ${entry.kind}`, entry.id, entry.id, line);
  if (!state.isOpen) return stop;
  const details = box("details", drawAbout(entry, [], result ?? entry));
  details.append(drawBody(entry, state.asWritten[0], state.words));
  if (result) details.append(box("result", drawBody(result, state.asWritten[1], state.words)));
  const { note } = result ?? entry;
  if (note) details.append(markWords(box("caption note", note), state.words));
  stop.append(details);
  return stop;
}

function headlineOf(entry) {
  if (entry.kind === "call") {
    const verb = entry.verb && element("b", {}, entry.verb);
    return [verb, " ", span(verb ? "subject" : "subject command", entry.subject)];
  }
  const label = entry.tool ? `${labelOf(entry)}: ${entry.tool}` : labelOf(entry);
  return [element("b", {}, label), " ", span("brief", shortened(textOf(entry), 160))];
}

/** Draw the small line over an entry. Its button shows `reformatted` as it was written. */
function drawAbout(entry, start, reformatted) {
  const facts = dotted(entry.model, entry.tokens && count(entry.tokens, "token"));
  const permalink = link("permalink", { ...reading.place, f: null, m: entry.id });
  permalink.append(minuteText(entry.time) || "Link");
  permalink.tabIndex = -1;
  const button = hasWrittenForm(reformatted) && drawWrittenButton(reformatted.id);
  return box("about", ...start, facts && span("caption", facts), span("gap"), button, permalink);
}

function drawWrittenButton(id) {
  const properties = {
    className: "written",
    ariaPressed: String(reading.asWritten.has(id)),
    onclick: () => toggle(reading.asWritten, id),
  };
  return element("button", properties, "As written");
}

/** Link to the branches that part from this one within a block. */
function drawForks(rows, side) {
  const { conversation, place } = reading;
  if (place.vs || place.f) return null;
  const entries = rows.flatMap((row) => (row.result ? [row.entry, row.result] : [row.entry]));
  const rivals = entries.flatMap((entry) => rivalsOf(conversation, entry)).slice(0, MOST_RIVALS);
  if (!rivals.length) return null;
  const names = rivals.map((rival) => branchWith(conversation, rival).name);
  const draw = (name) => link("fork", { ...place, vs: name }, `${name} differs from here: compare`);
  return pane.keep(`${side} ${rows[0].entry.id} forks`, names, () =>
    box("forks", ...names.map(draw)),
  );
}
