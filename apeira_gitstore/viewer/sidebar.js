// The list of conversations, and in its place the results of a search.

const ROWS = 60;
let searches = 0; // Counts them, so that one can tell that a later one has begun.

/** Fill the list a part at a time, as it is scrolled. `rows` are functions that make them. */
function fillList(rows, atLeast = 0) {
  const list = byId("list");
  let shown = 0;
  list.more = () => list.append(...rows.slice(shown, (shown += ROWS)).map((make) => make()));
  list.onscroll = () => list.scrollTop + 2 * list.clientHeight > list.scrollHeight && list.more();
  list.replaceChildren();
  do list.more();
  while (shown <= atLeast);
  makeTabStop(list.querySelector("a"));
}

/** The whole list is one stop for the Tab key. */
function makeTabStop(row) {
  for (const each of byId("list").querySelectorAll('a[tabindex="0"]')) each.tabIndex = -1;
  if (row) row.tabIndex = 0;
}

function drawRow(className, fields, title, ...details) {
  const properties = { className: `row ${className}`, href: hrefOf(fields), tabIndex: -1 };
  const second = details.some(Boolean) && element("span", { className: "caption" }, ...details);
  return element("a", properties, element("span", { className: "name" }, title), second);
}

function listConversations(current) {
  const isInside = (each) => each.parent && byName.has(each.parent);
  const groups = Map.groupBy(conversations.filter((each) => !isInside(each)), (e) => e.project);
  const children = Map.groupBy(conversations.filter(isInside), (each) => each.parent);
  const rows = [];
  let at = 0;
  const add = (conversation, className) => {
    const { name, troubles } = conversation;
    if (conversation === current) at = rows.length;
    rows.push(() => {
      const mark = troubles && element("span", { className: "trouble" }, `${troubles} failed or unfinished`);
      const details = [day(conversation.time), conversation.parent ? "subagent" : conversation.source].filter(Boolean).join(" · ");
      const row = drawRow(className, { c: name }, titleOf(conversation), details, mark);
      return Object.assign(row, { ariaCurrent: conversation === current ? "page" : null });
    });
    for (const branch of conversation === current && current.branches[1] ? current.branches : []) {
      rows.push(() => drawRow("branch", { c: name, b: branch.name }, branchLabel(current, branch)));
    }
    if (conversation === current || name === current?.parent) {
      for (const child of children.get(name) ?? []) add(child, "conversation subagent");
    }
  };
  for (const [project, group] of groups) {
    if (project || groups.size > 1) rows.push(() => element("h2", {}, project ?? "No project"));
    for (const each of group) add(each, "conversation");
  }
  const list = byId("list");
  const { scrollTop } = list;
  fillList(rows, at);
  list.scrollTop = scrollTop;
  const row = list.querySelector("[aria-current]");
  if (row) makeTabStop(row);
  row?.scrollIntoView({ block: "nearest" });
  byId("status").textContent = count(conversations.length, "conversation");
}

/** Find the conversations that have every word, and in each, the entries that match best. */
async function search(query, onlyTroubled) {
  const own = ++searches;
  const words = wordsIn(query);
  const patterns = words.map((word) => new RegExp(patternOf([word]), "iu"));
  const rows = [];
  let pausedAt = performance.now();
  byId("status").textContent = "Searching…";
  for (const conversation of conversations) {
    if (onlyTroubled && !conversation.troubles) continue;
    if (performance.now() > pausedAt + 50) pausedAt = (await pause()) ?? performance.now();
    const { entries, branches, name, project } = await load(conversation);
    if (own !== searches) return;
    const about = [titleOf(conversation), name, project, ...branches.map((e) => e.name)].join(" ");
    const texts = entries.map(textOf);
    const isSomewhere = (each) => each.test(about) || texts.some((text) => each.test(text));
    if (!patterns.every(isSomewhere)) continue;
    const having = (how) => entries.filter((_, at) => patterns[how]((each) => each.test(texts[at])));
    let found = onlyTroubled ? entries.filter((e) => e.trouble && e.trouble !== "error") : having("every");
    if (!onlyTroubled && patterns.every((each) => each.test(about))) {
      rows.push(() => drawRow("match", { c: name }, titleOf(conversation), name));
    } else if (!found.length) {
      found = having("some");
    }
    for (const entry of found) rows.push(() => drawMatch(conversation, entry, words));
  }
  fillList(rows);
  byId("list").scrollTop = 0;
  byId("status").textContent = count(rows.length, "match", "matches");
}

function drawMatch(conversation, entry, words) {
  const text = textOf(entry);
  const start = words.length ? Math.max(0, text.search(patternOf(words)) - 30) : 0;
  const excerpt = element("span", {}, (start ? "…" : "") + text.slice(start, start + 140));
  markWords(excerpt, words);
  const branch = branchWith(conversation, entry);
  const fields = { c: conversation.name, b: branch.name, m: entry.id, q: words.join(" ") || null };
  const where = branch === conversation.branches[0] ? "" : ` (${branch.name})`;
  const mark = entry.trouble && element("span", { className: "trouble" }, entry.trouble);
  return drawRow("match", fields, titleOf(conversation) + where, mark, excerpt);
}

function onListKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const rows = () => [...byId("list").querySelectorAll("a")];
  const at = rows().indexOf(event.target) + step;
  if (at >= rows().length) byId("list").more();
  if (at < 0) byId("search").focus();
  if (rows()[at]) makeTabStop(rows()[at]);
  rows()[at]?.focus();
}
