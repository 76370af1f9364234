// Drawing entries. `html` is the only markup, and was made safe when the page was written.

const OPEN_KINDS = new Set(["user", "assistant", "event", "approval"]);
const LABELS = { user: "User", assistant: "Assistant", compact: "Summary", event: "Turn" };
const PAGE = 100;

function drawEntry(entry, place) {
  const label = LABELS[entry.kind] ?? entry.kind[0].toUpperCase() + entry.kind.slice(1);
  const facts = [entry.model, entry.tokens && count(entry.tokens, "token")].filter(Boolean);
  const heading = [
    element("b", {}, entry.tool ? `${label}: ${entry.tool}` : label),
    entry.trouble && element("span", { className: "trouble" }, entry.trouble),
    facts.length && element("span", { className: "caption" }, facts.join(" · ")),
  ];
  const href = hrefOf({ ...place, m: entry.id });
  const link = element("a", { className: "permalink", href, tabIndex: -1 }, minute(entry.time) || "Link");
  const article = element("article", { className: `entry ${entry.kind}`, tabIndex: -1, entry, href });
  if (OPEN_KINDS.has(entry.kind)) {
    article.append(element("div", { className: "about" }, ...heading, link), drawBody(entry));
    return article;
  }
  const start = entry.brief ?? (entry.html ? textOf(entry) : (entry.text ?? "")).slice(0, 200);
  const brief = element("span", { className: "brief" }, start);
  const summary = element("summary", { className: "about", tabIndex: -1 }, ...heading, brief, link);
  const details = element("details", {}, summary);
  article.unfold = () => {
    if (!details.children[1]) details.append(drawBody(entry));
    details.open = true;
  };
  details.ontoggle = () => details.open && article.unfold();
  if (entry.images || entry.html?.includes('<pre class="diff">')) article.unfold();
  article.append(details);
  return article;
}

function drawBody(entry) {
  const body = element("div", { className: entry.html ? "body rich" : "body plain" }, entry.text);
  if (entry.html) body.innerHTML = entry.html;
  for (const link of body.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
  for (const code of body.querySelectorAll("pre > code")) {
    const button = element("button", { className: "copy" }, "Copy");
    button.onclick = async () => {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    };
    code.before(button);
  }
  body.append(...(entry.images ?? []).map((src) => element("img", { src, alt: "An attached image" })));
  return body;
}

/** Wrap each match in a `mark`. Highlighted code has words that span several text nodes. */
function markWords(root, words) {
  if (!words.length) return;
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const pieces = [];
  let text = "";
  while (walker.nextNode()) {
    if (walker.currentNode.parentElement.matches("button")) continue;
    pieces.push({ node: walker.currentNode, start: text.length });
    text += walker.currentNode.data;
  }
  for (const match of [...text.matchAll(patternOf(words))].slice(0, 500).reverse()) {
    for (const { node, start } of pieces) {
      const from = Math.max(0, match.index - start);
      const to = Math.min(node.length, match.index + match[0].length - start);
      if (from >= to) continue;
      const range = new Range();
      range.setStart(node, from);
      range.setEnd(node, to);
      range.surroundContents(element("mark"));
    }
  }
}

/** Draw a part of a long list of entries, around `at`, with buttons for the rest. */
function drawWindow(entries, at, draw) {
  let start = Math.max(0, Math.min(at - PAGE / 4, entries.length - PAGE));
  let end = Math.min(entries.length, start + PAGE);
  const [earlier, later] = [0, 1].map(() => element("button", { className: "more" }));
  const label = () => {
    Object.assign(earlier, { textContent: `Show earlier (${start.toLocaleString("en")})`, hidden: !start });
    const rest = entries.length - end;
    Object.assign(later, { textContent: `Show later (${rest.toLocaleString("en")})`, hidden: !rest });
  };
  earlier.onclick = () => {
    const anchor = earlier.nextSibling;
    earlier.after(...entries.slice(Math.max(0, start - PAGE), start).map(draw));
    start = Math.max(0, start - PAGE);
    label();
    anchor.scrollIntoView({ block: "center" });
  };
  later.onclick = () => {
    later.before(...entries.slice(end, (end = Math.min(entries.length, end + PAGE))).map(draw));
    label();
  };
  label();
  return [earlier, ...entries.slice(start, end).map(draw), later];
}
