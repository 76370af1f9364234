// Where the reader was at each step of the browser's history: how far down, and what was unfolded.
// A place has ids and numbers, and none of a conversation's text.

const MOST_PLACES = 200;

/** Read a value that lasts beyond this load. Some browsers give a file no storage. */
function stored(storage, name) {
  try {
    return window[storage].getItem(name);
  } catch {
    return null;
  }
}

function store(storage, name, value) {
  try {
    window[storage].setItem(name, value);
  } catch {
    // It then lasts until the next load.
  }
}

const places = new Map(JSON.parse(stored("sessionStorage", "apeira-places") ?? "[]"));
let visit = null; // The name of the present step.

const newVisit = () => `${Date.now()}-${Math.random()}`;

function beginVisit(href) {
  visit = newVisit();
  history.pushState({ visit }, "", href);
}

/** Take up the step that the browser has come to, and return its place if it has one. */
function resumeVisit() {
  visit = history.state?.visit ?? newVisit();
  history.replaceState({ visit }, "");
  return places.get(visit);
}

function rememberPlace() {
  const place = { top: byId("messages").scrollTop, reading: readingPlace(), list: listPlace() };
  // A conversation that is opened anew from the list also goes on where it was left.
  for (const name of [visit, place.reading?.key].filter(Boolean)) {
    places.delete(name);
    places.set(name, place);
  }
}

function storePlaces() {
  rememberPlace();
  store("sessionStorage", "apeira-places", JSON.stringify([...places].slice(-MOST_PLACES)));
}
