// The conversations, read from the page as they are needed, and the address of what is shown.

const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);
const conversations = index.conversations.map((each, number) => ({ ...each, number }));
const byName = new Map(conversations.map((each) => [each.name, each]));
const pause = () => new Promise((resolve) => setTimeout(resolve));

/** Add its entries and branches to a conversation, once the browser has read that far. */
async function load(conversation) {
  while (!conversation.entries) {
    const source = byId(`c${conversation.number}`);
    if (source?.nextElementSibling) Object.assign(conversation, JSON.parse(source.textContent));
    else if (document.readyState === "loading") await pause();
    else Object.assign(conversation, { entries: [], branches: [{ name: "(cut off)", tip: -1 }] });
  }
  return conversation;
}

/** List a branch's entries, from its first. */
function pathOf(conversation, branch) {
  if (!branch.path) {
    const { entries } = conversation;
    branch.path = [];
    for (let at = branch.tip; at >= 0; at = entries[at].parent) branch.path.push(entries[at]);
    branch.path.reverse();
  }
  return branch.path;
}

/** Find a branch that has an entry. The active one comes first. */
function branchWith(conversation, entry) {
  conversation.owners ??= new Map(
    conversation.branches.toReversed().flatMap((b) => pathOf(conversation, b).map((e) => [e, b])),
  );
  return conversation.owners.get(entry);
}

const ESCAPES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#x27;": "'", "&#39;": "'" };

function textOf(entry) {
  const bare = entry.html?.replace(/<\/d[td]>/g, " ").replace(/<[^>]*>/g, "");
  const text = bare?.replace(/&[#\w]+;/g, (each) => ESCAPES[each] ?? each) ?? entry.text ?? "";
  return entry.tool ? `${entry.tool} ${text}` : text;
}

const patternOf = (words) =>
  new RegExp(words.map((word) => word.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&")).join("|"), "giu");
const wordsIn = (query) => (query ?? "").normalize().split(/[\s"]+/).filter(Boolean);

/** The address has the conversation, a branch, one to compare it with, a message and a query. */
const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const hrefOf = (fields) =>
  `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value != null))}`;

/** Make an element. Its children are nodes or text, never markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const count = (number, one, many = `${one}s`) =>
  `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
const formatter = (options) => {
  let format;
  return (time) =>
    time > 0 && time < 8e15 ? (format ??= new Intl.DateTimeFormat([], options)).format(time) : "";
};
const day = formatter({ dateStyle: "medium" });
const minute = formatter({ dateStyle: "medium", timeStyle: "short" });
const titleOf = (conversation) => conversation.title || conversation.name || "Untitled";
