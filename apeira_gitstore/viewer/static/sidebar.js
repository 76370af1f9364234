// Drawing the list. Under the open conversation come its matches, or its branches and subagents.

const ROWS_AT_ONCE = 60;

const sidebar = new Drawing();
const beginListing = latestOnly();
let listing = { items: [], key: null };
let rowsShown = ROWS_AT_ONCE;

function listPlace() {
  return { top: byId("list").scrollTop, rowsShown, wantsAllRows, isOpen: byId("filters").open };
}

/** Bring the list in line with the address. A `saved` place says how much of it was drawn. */
async function showList(fields, saved) {
  const isWanted = beginListing();
  const key = JSON.stringify(LIST_FIELDS.map((name) => fields[name]));
  const isNew = key !== listing.key;
  if (saved) {
    wantsAllRows ||= saved.wantsAllRows;
    byId("filters").open = saved.isOpen;
  }
  showFilters(fields);
  if (isNew) byId("status").textContent = fields.q ? "Searching…" : "Reading…";
  const results =
    isNew || listing.isStale ? await findResults(fields, isWanted, isNew && !saved) : listing;
  if (!isWanted()) return;
  listing = { ...results, key, fields, isStale: false };
  if (isNew || saved) rowsShown = saved?.rowsShown ?? ROWS_AT_ONCE;
  byId("status").textContent = listing.status;
  drawList();
  if (isNew) byId("list").scrollTop = 0;
}

function drawList() {
  const list = byId("list");
  const lines = listLines();
  const current = lines.findIndex((each) => each.isCurrent);
  rowsShown = Math.max(rowsShown, current + ROWS_AT_ONCE / 2);
  listing.isDrawn = rowsShown >= lines.length;
  sidebar.begin();
  const drawn = lines
    .slice(0, rowsShown)
    .map((line) => sidebar.keep(line.key, line, () => drawLine(line)));
  setChildren(list, drawn);
  if (!list.contains(document.activeElement)) {
    makeTabStop(list.querySelector("[aria-current]") ?? list.querySelector("a"));
  }
  if (list.scrollHeight <= list.clientHeight) showMoreRows();
}

/** Draw more of the list, and ask for the rest of it, as its end comes into view. */
function showMoreRows() {
  const list = byId("list");
  if (list.scrollTop + 1.5 * list.clientHeight < list.scrollHeight) return;
  if (!listing.isDrawn) {
    rowsShown += ROWS_AT_ONCE;
    drawList();
  } else if (listing.hasMore && !wantsAllRows) {
    wantsAllRows = true;
    listing.isStale = true;
    showList(address()).catch(showError);
  }
}

/** The whole list is one stop for the Tab key. */
function makeTabStop(row) {
  for (const each of byId("list").querySelectorAll('a[tabindex="0"]')) each.tabIndex = -1;
  if (row) row.tabIndex = 0;
}

/** Describe each line of the list. Only those that are scrolled to are drawn. */
function listLines() {
  const open = reading?.conversation;
  const lines = [];
  let month = "";
  for (const item of listing.items) {
    const { row } = item;
    const date = new Date(row.time);
    if (listing.isPlain && month !== isoDay(date).slice(0, 7)) {
      month = isoDay(date).slice(0, 7);
      lines.push({ key: `month before ${row.id}`, month: row.time });
    }
    lines.push(conversationLine(item, row.id === open?.id));
    if (row.id === open?.id) {
      lines.push(...(listing.isPlain ? insideLines(open) : matchLines(open, item)));
    } else if (listing.isPlain && open?.parent && open.id.startsWith(`${row.id}/`)) {
      lines.push(subagentLine(open, true), ...insideLines(open));
    }
  }
  return lines;
}

/** Return the words of a match, if it lacks some of the search's as they were typed. */
function otherWords(item) {
  if (!item.snippet || hasAll(item.snippet, patternsOf(wordsIn(listing.fields.q)))) return null;
  return item.words.join(" ") || null;
}

function conversationLine(item, isCurrent) {
  const { row, entry, snippet, failures } = item;
  const w = otherWords(item);
  return {
    key: `conversation ${row.id}`,
    className: "conversation",
    fields: { c: row.id, m: entry, w },
    title: titleOf(row),
    time: row.time,
    about: dotted(projectName(row), row.parent ? "subagent" : row.source),
    badge: failures && `${failures} failed`,
    snippet: isCurrent ? null : snippet,
    words: [...wordsIn(listing.fields.q), ...wordsIn(w)],
    isCurrent,
  };
}

function subagentLine({ id, title }, isCurrent) {
  const key = `subagent ${id}`;
  return {
    key,
    className: "subagent",
    fields: { c: id },
    title: title || id,
    about: "subagent",
    isCurrent,
  };
}

function insideLines(conversation) {
  const branches = conversation.branches.length > 1 ? conversation.branches : [];
  const branchLine = (branch) => ({
    key: `branch ${branch.name}`,
    className: "branch",
    fields: { c: conversation.id, b: branch.name },
    title: branchLabel(conversation, branch),
  });
  return [
    ...branches.map(branchLine),
    ...conversation.subagents.map((each) => subagentLine(each, false)),
  ];
}

/** List every match of the search, or else every failure, in the open conversation. */
function matchLines(conversation, item) {
  const w = otherWords(item);
  const words = [...wordsIn(listing.fields.q), ...wordsIn(w)];
  const { entries } = conversation;
  const found = words.length
    ? entriesWith(entries, words)
    : entries.filter((e) => e.trouble === "failed");
  return found.map((entry) => {
    const branch = branchWith(conversation, entry);
    return {
      key: `match ${branch.name} ${entry.id}`,
      className: "match",
      fields: { c: conversation.id, b: branch.name, m: entry.id, w },
      about: dotted(
        entry.tool ?? labelOf(entry),
        branch !== conversation.branches[0] && branch.name,
      ),
      snippet: snippetOf(entry, words),
      words,
      isFound: entry.id === reading.found,
    };
  });
}

function drawLine(line) {
  if ("month" in line) return element("h2", {}, monthText(line.month) || "No date");
  const { title, snippet, badge, words = [] } = line;
  const about = dotted(dayText(line.time), line.about);
  const row = link(
    `row ${line.className}`,
    line.fields,
    title && markWords(span("name", title), words),
    about && span("caption", about, badge && span("badge trouble", badge)),
    snippet && markWords(span("snippet", snippet), words),
  );
  row.tabIndex = -1;
  if (line.isCurrent) row.ariaCurrent = "page";
  row.classList.toggle("chosen", Boolean(line.isFound));
  return row;
}
