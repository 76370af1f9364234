// Following the address and the store.

const beginFollowing = latestOnly();
let firstShown; // The conversation of an address that names none. A newer one does not displace it.

let arriving = null; // The options of a move whose conversation has not come yet.

/**
 * Bring the page in line with the address. `saved` is a place to go back to.
 * With `isRefresh`, only the data or the filters have changed, and the reader stays in place.
 */
async function follow(options) {
  if (!options.isRefresh) arriving = options;
  // A refresh that overtakes a move finishes it, but takes no focus from where one is typing.
  const { saved, isRefresh } = arriving ?? options;
  const takesFocus =
    arriving?.takesFocus && !(options.isRefresh && document.activeElement.matches("input"));
  const fields = address();
  const isWanted = beginFollowing();
  const menu = document.activeElement.closest("#heading select")?.name;
  if (fields.view === "list") document.body.classList.add("listing");
  try {
    const listed = showList(fields, saved?.list);
    await Promise.all([listed, showMain(fields, { saved, isRefresh, takesFocus, menu, isWanted })]);
    if (!isWanted()) return;
    drawList();
    if (saved) byId("list").scrollTop = saved.list.top;
    else if (!isRefresh && fields.view !== "list") scrollToCurrentRow();
    byId("alert").hidden = true;
    await offerChoices();
  } catch (error) {
    showError(error);
  }
}

async function showMain(fields, options) {
  const { saved, isRefresh, takesFocus, menu, isWanted } = options;
  if (fields.view === "overview") {
    document.body.classList.remove("listing");
    if (!byId("messages").querySelector(".overview")) showMessage("Overview", "Adding up…");
    const spending = await overviewData(fields);
    if (!isWanted()) return;
    arriving = null;
    showOverview(spending, fields);
    if (!isRefresh) byId("messages").scrollTop = saved?.top ?? 0;
    return;
  }
  const id = fields.c ?? (await defaultConversation());
  const conversation = id === undefined ? null : await source.conversation(id);
  // A subagent may have been shared without its parent.
  const hasParent =
    !settings.isPart || (await source.rows()).some((row) => row.id === conversation?.parent);
  const isChoosing = fields.c === undefined && (await source.latest()).rows.length > 1;
  if (!isWanted()) return;
  arriving = null;
  document.body.classList.toggle("listing", fields.view === "list" || isChoosing);
  if (id === undefined) {
    showMessage("No conversations", "There are none in this store yet.");
  } else if (!conversation) {
    showMessage(
      "No such conversation",
      "It is not on this page. It may have been renamed or erased.",
    );
  } else {
    showConversation(conversation, fields, { saved, isRefresh, hasParent });
  }
  if (takesFocus && fields.view !== "list") focusMain(menu);
}

async function defaultConversation() {
  const { rows } = await source.latest();
  firstShown ??= (rows.find((row) => !row.parent) ?? rows[0])?.id;
  return firstShown;
}

function showMessage(title, text) {
  reading = null;
  drawPlainHeading(title);
  byId("messages").replaceChildren(box("pane", drawNotice(text)));
}

/** A menu keeps the focus, so that its arrow keys go on working. */
function focusMain(menu) {
  const next =
    document.getElementsByName(menu)[0] ?? document.querySelector(".found") ?? byId("messages");
  next.focus({ preventScroll: true });
}

function scrollToCurrentRow() {
  const list = byId("list");
  const row = list.querySelector(".chosen") ?? list.querySelector("[aria-current]");
  row?.scrollIntoView({ block: "nearest" });
}

function showError(error) {
  Object.assign(byId("alert"), { textContent: error.message, hidden: false });
}

let following = null; // The first drawing, or the latest after a change of the store.
let isChangeWaiting = false;

/** Draw the store's changes, one drawing at a time, so that a busy store still gets drawn. */
async function onStoreChange() {
  if (isChangeWaiting) return;
  isChangeWaiting = true;
  await following;
  isChangeWaiting = false;
  listing.isStale = true;
  following = follow({ isRefresh: true });
}

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const { dataset } = document.documentElement;
  dataset.theme = (dataset.theme || preferred) === "dark" ? "light" : "dark";
  store("localStorage", "apeira-theme", dataset.theme);
}

document.documentElement.dataset.theme = stored("localStorage", "apeira-theme") ?? "";
byId("title").textContent = settings.title || "Apeira";
byId("overview-link").hidden = settings.isPart;
byId("filters").hidden = settings.isPart;
byId("theme").onclick = switchTheme;
byId("search").onkeydown = onSearchKey;
byId("list").onkeydown = onListKey;
byId("list").onscroll = showMoreRows;
byId("messages").onkeydown = onMessageKey;
document.onkeydown = onPageKey;
document.onclick = onLinkClick;
listenToFilters();
history.scrollRestoration = "manual";
window.onpagehide = storePlaces;
window.onpopstate = () => {
  rememberPlace();
  follow({ saved: resumeVisit(), takesFocus: true });
};
following = follow({ saved: resumeVisit() });
source.watch(onStoreChange, showError);
