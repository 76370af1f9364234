// Drawing the conversation at the address: one branch, or two side by side.

let drawn = null; // The conversation, branches and entries that are on the page.

function showConversation(conversation, { b, vs, m, q }) {
  const named = (name) => conversation.branches.find((each) => each.name === name);
  const wanted = conversation.entries.find((each) => each.id === m);
  const branch = named(b) ?? branchWith(conversation, wanted) ?? conversation.branches[0];
  const other = named(vs) === branch ? undefined : named(vs);
  const place = { c: conversation.name, b: branch.name, vs: other?.name };
  const find = () => [...byId("messages").querySelectorAll(".entry")].find((e) => e.entry.id === m);
  const key = JSON.stringify([place, q]);
  if (drawn?.key !== key || !find()) {
    drawn = { key, place, path: pathOf(conversation, branch) };
    drawHeading(conversation, branch, place);
    const parts = other ? drawComparison(conversation, branch, other, m) : drawBranch(conversation, m);
    byId("messages").replaceChildren(...parts);
    byId("messages").scrollTop = other || drawn.path.length <= PAGE ? 0 : 1e9;
    if (find() && q) {
      find().unfold?.();
      markWords(find().querySelector(".body"), wordsIn(q));
    }
  }
  byId("messages").querySelector(".found")?.classList.remove("found");
  const target = find();
  target?.classList.add("found");
  const mark = target?.querySelector("mark");
  (mark ?? target)?.scrollIntoView({ block: mark ? "center" : "start" });
  return { branch, target };
}

function drawHeading(conversation, branch, place) {
  const { path } = drawn;
  const go = (fields) => (location.hash = hrefOf({ ...place, ...fields }));
  const menu = (label, options, value, choose) => {
    const choices = options.map(([value, text]) => element("option", { value }, text));
    const select = element("select", { ariaLabel: label, name: label }, ...choices);
    return Object.assign(select, { value, onchange: () => choose(select.value) });
  };
  const names = conversation.branches.map((each) => [each.name, branchLabel(conversation, each)]);
  const others = names.filter(([name]) => name !== branch.name);
  const prompts = path
    .filter((each) => each.kind === "user")
    .map((each, at) => [each.id, `${at + 1}. ${textOf(each).slice(0, 70)}`]);
  const facts = [
    conversation.name,
    conversation.source,
    count(path.length, "entry", "entries"),
    conversation.tokens && `${count(conversation.tokens, "token")} in all`,
  ];
  const back = element("button", { className: "back", onclick: showList }, "‹ All");
  const end = (label, entry) => entry && element("button", { onclick: () => go({ m: entry.id }) }, label);
  document.title = `${titleOf(conversation)} · Apeira`;
  byId("heading").replaceChildren(
    element("h1", {}, titleOf(conversation)),
    element("p", { className: "caption" }, facts.filter(Boolean).join(" · ")),
    element(
      "div",
      { className: "controls" },
      back,
      others.length && menu("Branch", names, branch.name, (b) => go({ b })),
      others.length && menu("Compare", [["", "Compare with…"], ...others], place.vs ?? "", (vs) => go({ vs: vs || null })),
      menu("Outline", [["", "Outline"], ...prompts], "", (m) => m && go({ m, vs: null })),
      !place.vs && end("Start", path[0]),
      !place.vs && end("End", path.at(-1)),
    ),
  );
}

/** Name a branch, with the first words in which it differs from the active one. */
function branchLabel(conversation, branch) {
  const [active] = conversation.branches;
  if (branch === active) return `${branch.name} (active)`;
  const trunk = pathOf(conversation, active);
  const own = pathOf(conversation, branch).find((each, at) => each !== trunk[at] && textOf(each));
  const words = own ? `: ${textOf(own).trim().replace(/^(.{32}).+/su, "$1…")}` : "";
  return branch.name + (branch.kept ? " (no branch)" : "") + words;
}

function drawBranch(conversation, m) {
  const { path, place } = drawn;
  const followers = Map.groupBy(conversation.entries, (each) => each.parent);
  const draw = (entry) => {
    const article = drawEntry(entry, place);
    for (const rival of followers.get(entry.parent).filter((each) => each !== entry).slice(0, 5)) {
      const { name } = branchWith(conversation, rival);
      const href = hrefOf({ ...place, vs: name });
      article.append(element("a", { className: "fork", href }, `${name} differs from here: compare`));
    }
    return article;
  };
  const at = path.findIndex((each) => each.id === m);
  return [element("div", { className: "pane" }, ...drawWindow(path, at < 0 ? path.length : at, draw))];
}

function drawComparison(conversation, left, right, m) {
  const [a, b] = [left, right].map((each) => pathOf(conversation, each));
  let shared = 0;
  while (shared < a.length && a[shared] === b[shared]) shared++;
  const draw = (entry) => drawEntry(entry, drawn.place);
  const pane = (branch, path) => {
    const own = path.slice(shared);
    const heading = `${branch.name}: ${count(own.length, "entry", "entries")}`;
    const entries = drawWindow(own, own.findIndex((each) => each.id === m), draw);
    return element("section", { className: "pane" }, element("h2", {}, heading), ...entries);
  };
  const last = a[shared - 1];
  const href = hrefOf({ ...drawn.place, vs: null, m: last?.id });
  const link = element("a", { className: "fork", href }, `${count(shared, "shared entry", "shared entries")}, ending with:`);
  return [
    element("div", { className: "pane shared" }, last && link, last && draw(last)),
    element("div", { className: "sides" }, pane(left, a), pane(right, b)),
  ];
}

/** Arrows and j or k move among the messages, Enter folds one, and Home and End jump. */
function onMessageKey(event) {
  if (!event.target.matches(".entry, #messages")) return;
  const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
  const end = { Home: drawn.path[0], End: drawn.path.at(-1) }[event.key];
  const current = event.target.closest(".entry");
  if (step) {
    const beyond = step > 0 ? current?.nextSibling : current?.previousSibling;
    if (beyond?.matches(".more")) beyond.click();
    const all = [...byId("messages").querySelectorAll(".entry")];
    const top = byId("messages").getBoundingClientRect().top;
    const inView = () => all.find((each) => each.getBoundingClientRect().bottom > top);
    const next = current ? all[all.indexOf(current) + step] : inView();
    next?.focus();
    if (next) history.replaceState(null, "", next.href);
  } else if (end) {
    location.hash = hrefOf({ ...drawn.place, vs: null, m: end.id });
  } else if (event.key === "Enter") {
    current?.querySelector("summary")?.click();
  } else {
    return;
  }
  event.preventDefault();
}
