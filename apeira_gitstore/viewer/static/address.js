// The address says what is shown, so that any view can be linked to, reloaded or gone back to.
//
// c is a conversation's id, b a branch, vs one to compare it with, m a message, f a changed file,
// from a subagent whose call to show, and w more words to mark.
// view is `overview` or `list`, and by is what the charts are split by.
// q is the search. It and the filters belong to the list, and stay as links are followed.

const FILTERS = ["project", "source", "model", "since", "until", "file", "failed"];
const LIST_FIELDS = ["q", ...FILTERS];

const fieldsIn = (hash) => Object.fromEntries(new URLSearchParams(hash.slice(1)));
const address = () => fieldsIn(location.hash);

function hrefOf(fields) {
  const given = Object.entries(fields).filter(([, value]) => value != null);
  return `#${new URLSearchParams(given)}`;
}

/** Add the list's present fields to some others. An empty one takes that filter away. */
function withListFields(fields) {
  const present = address();
  const all = { ...fields };
  for (const name of LIST_FIELDS) all[name] = (fields[name] ?? present[name]) || null;
  return all;
}

/** Show another view, or go to the same one afresh. */
function go(fields) {
  const href = hrefOf(withListFields(fields));
  rememberPlace();
  if (href !== location.hash) beginVisit(href);
  follow({ takesFocus: true });
}

/** Change the address without a step in the browser's history. */
function amend(fields) {
  history.replaceState(history.state, "", hrefOf({ ...address(), ...fields }));
}

/** Follow the page's own links with `go`. The browser ignores one that leads to where it is. */
function onLinkClick(event) {
  const href = event.target.closest("a")?.getAttribute("href");
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!href?.startsWith("#") || opensElsewhere) return;
  event.preventDefault();
  go(fieldsIn(href));
}
