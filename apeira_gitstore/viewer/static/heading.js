// Drawing the top of a conversation: what it is, what it cost and changed, and its controls.

const heading = new Drawing();

const drawBackLink = (fields) => link("button back", { ...fields, view: "list" }, "‹ All");

/** Draw a heading that is only a title, for a view that is no conversation. */
function drawPlainHeading(title, fields = {}) {
  document.title = `${title} · Apeira`;
  const draw = () => box("title", drawBackLink(fields), element("h1", {}, title));
  heading.begin();
  setChildren(byId("heading"), [heading.keep("plain", [title, fields], draw)]);
}

function drawHeading() {
  const { conversation, branch, path, place, notices } = reading;
  const keep = (key, data, draw) => heading.keep(key, [place, data], () => draw(data));
  const about = {
    title: titleOf(conversation),
    parent: conversation.parent,
    facts: dotted(projectName(conversation), conversation.source, conversation.name),
    gitBranch: conversation.gitBranch,
    totals: conversation.totals && totalsText(conversation),
  };
  const controls = {
    names: conversation.branches.map((each) => [each.name, branchLabel(conversation, each)]),
    prompts: path
      .filter((each) => each.kind === "user")
      .map((each, at) => [each.id, `${at + 1}. ${shortened(textOf(each), 70)}`]),
  };
  document.title = `${about.title} · Apeira`;
  heading.begin();
  setChildren(byId("heading"), [
    keep("about", about, drawTitleAndFacts),
    keep("glance", glanceAt(conversation, path), drawGlance),
    heading.fill("controls", "controls", [
      keep("menus", controls, drawMenus),
      branch.resume && keep("resume", branch.resume, drawResume),
    ]),
    ...notices.map((text) => keep(text, text, drawNotice)),
  ]);
}

const drawNotice = (text) => element("p", { className: "notice", role: "status" }, text);

/** Give the totals of `apeira stats`, which include the subagents and every branch. */
function totalsText({ totals, subagents }) {
  const tokens = totals.input_tokens + totals.output_tokens;
  const cached = totals.cached_tokens
    ? ` (${totals.cached_tokens.toLocaleString("en")} cached)`
    : "";
  return dotted(
    totals.cost && money(totals.cost, totals.unpriced_tokens),
    tokens && count(tokens, "token") + cached,
    count(totals.turns, "turn"),
    subagents.length && `with ${count(subagents.length, "subagent")}`,
  );
}

function drawTitleAndFacts({ title, parent, facts, gitBranch, totals }) {
  const { c } = reading.place;
  const way =
    parent &&
    reading.hasParent &&
    link("up", { c: parent, from: c }, "↑ Back to the call that started it");
  const git =
    gitBranch && element("span", { className: "git", title: "Its Git branch" }, gitBranch);
  return box(
    "summary",
    box("title", drawBackLink(reading.place), element("h1", { title }, title)),
    box("facts", way, totals && span("totals", totals), git, span("caption", facts)),
  );
}

/** List the changed files, with the conversation that has their diffs, and any loose subagents. */
function glanceAt(conversation, path) {
  const files = [...changedFiles(path)].map(([file, edits]) => ({ file, edits }));
  const started = new Set(path.map((each) => each.subagent));
  for (const subagent of conversation.subagents) {
    if (subagent.hasCall && !started.has(subagent.id)) continue; // It is of another branch.
    for (const [file, id] of subagent.files) files.push({ file, id });
  }
  const loose = conversation.subagents.filter((each) => !each.hasCall);
  return { files, subagents: loose.map(({ id, title }) => ({ id, title })) };
}

function drawGlance({ files, subagents }) {
  const { place } = reading;
  const drawFile = ({ file, edits, id }) => {
    if (id) return link("chip file", { c: id, f: file }, file, span("caption", "subagent"));
    const chip = link("chip file", { ...place, vs: null, f: file }, file);
    if (edits > 1) chip.append(span("caption", `×${edits}`));
    if (place.f === file) chip.ariaCurrent = "true";
    return chip;
  };
  const drawSubagent = ({ id, title }) => link("chip", { c: id }, `Subagent: ${title || id}`);
  const amount = new Set(files.map((each) => each.file)).size;
  const label = amount && span("caption", `${count(amount, "file")} changed`);
  return box("chips glance", label, ...files.map(drawFile), ...subagents.map(drawSubagent));
}

function drawMenus({ names, prompts }) {
  const { place } = reading;
  const whole = { ...place, vs: null, f: null };
  const others = names.filter(([name]) => name !== place.b);
  const menus = box("menus");
  if (others.length) {
    const comparisons = [["", "Compare with…"], ...others];
    menus.append(
      drawMenu("Branch", names, place.b, (b) => go({ ...place, b })),
      drawMenu("Compare", comparisons, place.vs ?? "", (vs) => go({ ...whole, vs: vs || null })),
    );
  }
  menus.append(
    drawMenu("Outline", [["", "Outline"], ...prompts], "", (m) => m && go({ ...whole, m })),
  );
  if (!place.vs) {
    menus.append(
      element("button", { onclick: () => goToEnd(0) }, "Start"),
      element("button", { onclick: () => goToEnd(-1) }, "End"),
    );
  }
  return menus;
}

function drawMenu(label, options, value, choose) {
  const choices = options.map(([value, text]) => element("option", { value }, text));
  const select = element("select", { ariaLabel: label, name: label }, ...choices);
  select.value = value;
  select.onchange = () => choose(select.value);
  // The outline goes back to its label, so that the same prompt can be chosen again.
  select.onblur = () => (select.value = value);
  return select;
}

function drawResume(command) {
  const title = `Resumes this conversation: ${command}`;
  return element(
    "div",
    { className: "resume", title },
    element("code", {}, command),
    copyButton(command),
  );
}
