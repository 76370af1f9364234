// Following the address, the keyboard and the theme.

let shownConversation = null;
const isSearching = () => byId("troubled").checked || wordsIn(byId("search").value).length > 0;

async function follow(event) {
  const fields = address();
  const conversation = byName.get(fields.c) ?? conversations.find((e) => !e.parent) ?? conversations[0];
  if (!conversation) return byId("heading").replaceChildren(element("h1", {}, "No conversations"));
  if (fields.c && !byName.has(fields.c)) {
    byId("heading").replaceChildren(element("h1", {}, "This page has no such conversation"));
    byId("messages").replaceChildren();
    [drawn, shownConversation] = [{ path: [] }, null];
    listConversations(null);
    return showList();
  }
  const { hash } = location;
  await load(conversation);
  if (hash !== location.hash) return;
  document.body.classList.toggle("listing", fields.c === undefined && conversations.length > 1);
  const control = document.activeElement.closest("select")?.name;
  const { target } = showConversation(conversation, fields);
  if (conversation !== shownConversation && !isSearching()) listConversations(conversation);
  shownConversation = conversation;
  // A menu keeps the focus, so that its arrow keys go on working.
  const next = document.getElementsByName(control)[0] ?? target ?? byId("messages");
  if (event) next.focus({ preventScroll: true });
}

function showList() {
  document.body.classList.add("listing");
  byId("list").querySelector('a[tabindex="0"]')?.focus();
}

function refreshList() {
  if (isSearching()) return search(byId("search").value, byId("troubled").checked);
  searches++;
  listConversations(shownConversation);
}

function useTheme(theme) {
  try {
    if (theme) localStorage.setItem("apeira-theme", theme);
    theme = localStorage.getItem("apeira-theme");
  } catch {
    // Some browsers give a file no storage. The choice then lasts until the next load.
  }
  if (theme) document.documentElement.dataset.theme = theme;
}

byId("title").textContent = index.title || "Apeira";
byId("theme").onclick = () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  useTheme((document.documentElement.dataset.theme ?? preferred) === "dark" ? "light" : "dark");
};
byId("search").oninput = byId("troubled").onchange = refreshList;
byId("search").onkeydown = (event) => {
  if (event.key === "Enter") byId("list").querySelector("a")?.click();
  else onListKey(event);
};
byId("list").onkeydown = onListKey;
byId("list").onclick = (event) => {
  if (event.target.closest("a")?.hash === location.hash) follow(event);
};
byId("messages").onkeydown = onMessageKey;
document.onkeydown = (event) => {
  if (event.key === "Escape") showList();
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    showList();
    byId("search").select();
  }
};
window.onhashchange = follow;
useTheme();
follow();
