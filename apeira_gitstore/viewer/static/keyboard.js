// Moving through the list and the messages with keys.

const SCROLL_STEP = 120;

function onPageKey(event) {
  if (event.key === "Escape") {
    openList();
    byId("list").querySelector('a[tabindex="0"]')?.focus();
  } else if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    openList();
    byId("search").select();
  }
}

/** On a phone, the list takes the place of the conversation. */
function openList() {
  if (!byId("list").checkVisibility({ visibilityProperty: true }))
    go({ ...reading?.place, view: "list" });
}

async function onSearchKey(event) {
  if (event.key !== "Enter") return onListKey(event);
  await showList(address());
  byId("list").querySelector("a")?.click();
}

function onListKey(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const rows = [...byId("list").querySelectorAll("a")];
  const at = rows.indexOf(event.target) + step;
  if (at < 0) byId("search").focus();
  if (rows[at]) {
    makeTabStop(rows[at]);
    rows[at].focus();
  }
}

/** Arrows and j or k move among the messages, Enter folds one, and Home and End jump. */
function onMessageKey(event) {
  const isCommand = event.ctrlKey || event.metaKey || event.altKey;
  if (!reading || isCommand || !event.target.matches(".entry, .fold, #messages")) return;
  const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
  const end = { Home: 0, End: -1 }[event.key];
  const current = event.target.closest(".entry");
  if (step) moveFrom(current, step);
  else if (end !== undefined) goToEnd(end);
  else if (event.key === "Enter") current?.querySelector(".fold")?.click();
  else return;
  event.preventDefault();
}

/** Scroll through the rest of an entry that is taller than the view, and then go to the next. */
function moveFrom(current, step) {
  const scroller = byId("messages");
  const view = scroller.getBoundingClientRect();
  const isInView = (entry) => {
    const { top, bottom } = entry.getBoundingClientRect();
    return bottom > view.top && top < view.bottom;
  };
  const stops = () => [...scroller.querySelectorAll(".entry")];
  let next;
  if (current && isInView(current)) {
    const { top, bottom } = current.getBoundingClientRect();
    const hidden = step > 0 ? bottom - view.bottom : view.top - top;
    if (hidden > 1) return scroller.scrollBy(0, step * SCROLL_STEP);
    const beyond =
      step > 0
        ? scroller.querySelector(".more:last-child")
        : scroller.querySelector(".more:first-child");
    if (!stops()[stops().indexOf(current) + step]) beyond?.click();
    next = stops()[stops().indexOf(current) + step];
  } else {
    next = stops().find(isInView);
  }
  if (!next) return;
  next.focus({ preventScroll: true });
  next.scrollIntoView({ block: "nearest" });
  amend({ ...reading.place, m: next.dataset.id });
}
