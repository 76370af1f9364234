// Drawing the content of one entry. `html` is the only markup, and was made safe in Python.

const BARE_ADDRESS = /\bhttps?:\/\/(?:[^\s<>"'`()[\]]|\([^\s<>"'`()]*\))+(?<![.,;:!?*])/g;

/** Whether an entry is shown in another form than it was written in. */
const hasWrittenForm = (entry) => Boolean(entry.raw || (entry.html && entry.text));

function drawBody(entry, isAsWritten, words) {
  const body = box("body");
  if (entry.html && !isAsWritten) {
    body.classList.add("rich");
    body.innerHTML = entry.html;
  } else {
    body.classList.add("plain");
    body.append((isAsWritten && entry.raw) || entry.text || "");
  }
  linkAddresses(body);
  for (const each of body.querySelectorAll("a")) {
    Object.assign(each, { target: "_blank", rel: "noreferrer" });
  }
  for (const code of body.querySelectorAll("pre > code")) code.after(copyButton(code.textContent));
  for (const src of entry.images ?? [])
    body.append(element("img", { src, alt: "An attached image" }));
  return markWords(body, words);
}

function linkAddresses(body) {
  for (const node of textNodesIn(body, "a, pre")) {
    for (const match of [...node.data.matchAll(BARE_ADDRESS)].reverse()) {
      wrap(node, match.index, match.index + match[0].length, element("a", { href: match[0] }));
    }
  }
}

/** Whether some of the words can be seen only in the entry as it was written. */
function hidesWords(entry, words) {
  if (!hasWrittenForm(entry)) return false;
  const shown = drawBody(entry, false, []).textContent;
  const written = entry.raw ?? entry.text;
  return patternsOf(words).some((each) => each.test(written) && !each.test(shown));
}
