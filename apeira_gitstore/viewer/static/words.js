// Finding and marking the words of a search.

const MOST_MARKS = 500;
const ESCAPES = {
  "&amp;": "&",
  "&lt;": "<",
  "&gt;": ">",
  "&quot;": '"',
  "&#x27;": "'",
  "&#39;": "'",
};

/** Split a query into its words, and its phrases in quotes. */
function wordsIn(query) {
  const pieces = (query ?? "").normalize().matchAll(/"([^"]+)"|[^\s"]+/g);
  return [...pieces].map((piece) => piece[1] ?? piece[0]);
}

function patternOf(words, flags = "iu") {
  const escaped = words.map((word) => word.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"));
  return new RegExp(escaped.join("|"), flags);
}

const patternsOf = (words) => words.map((word) => patternOf([word]));
const hasAll = (text, patterns) => patterns.every((each) => each.test(text));

/** Return an entry's text as it was written. A call's is its tool and its arguments. */
function textOf(entry) {
  if (entry.kind !== "call") return entry.text ?? "";
  const bare = entry.html.replace(/<\/d[td]>/g, " ").replace(/<[^>]*>/g, "");
  return `${entry.tool} ${bare.replace(/&[#\w]+;/g, (each) => ESCAPES[each] ?? each)}`;
}

/** Return the first form of an entry's text that has one of the words. */
function textWith(entry, words) {
  const text = textOf(entry);
  if (!entry.raw || patternOf(words).test(text)) return text;
  return entry.raw;
}

/** List the entries that have all of the words, or if none has, those that have any. */
function entriesWith(entries, words) {
  const patterns = patternsOf(words);
  const any = patternOf(words);
  const some = entries.filter((each) => any.test(textWith(each, words)));
  const all = some.filter((each) => hasAll(textWith(each, words), patterns));
  return all.length ? all : some;
}

function snippetOf(entry, words) {
  const text = textWith(entry, words);
  const start = Math.max(0, text.search(patternOf(words)) - 30);
  const snippet = shortened(text.slice(start), 140);
  return start ? `…${snippet}` : snippet;
}

function textNodesIn(root, skipped) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) {
    if (!walker.currentNode.parentElement.closest(skipped)) nodes.push(walker.currentNode);
  }
  return nodes;
}

function wrap(node, from, to, wrapper) {
  const range = new Range();
  range.setStart(node, from);
  range.setEnd(node, to);
  range.surroundContents(wrapper);
}

/** Wrap each match in a `mark`. Highlighted code has words that span several text nodes. */
function markWords(root, words) {
  if (!words.length) return root;
  const pieces = [];
  let text = "";
  for (const node of textNodesIn(root, "button")) {
    pieces.push({ node, start: text.length });
    text += node.data;
  }
  const matches = [...text.matchAll(patternOf(words, "giu"))].slice(0, MOST_MARKS);
  for (const match of matches.reverse()) {
    for (const { node, start } of pieces) {
      const from = Math.max(0, match.index - start);
      const to = Math.min(node.length, match.index + match[0].length - start);
      if (from < to) wrap(node, from, to, element("mark"));
    }
  }
  return root;
}
