// Making elements, and redrawing only those that have changed.

const byId = (id) => document.getElementById(id);
const settings = JSON.parse(byId("settings").textContent);
const pause = (milliseconds = 0) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Make an element. Its children are nodes or text, never markup. Falsy ones are left out. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const span = (className, ...children) => element("span", { className }, ...children);
const box = (className, ...children) => element("div", { className }, ...children);

function link(className, fields, ...children) {
  return element("a", { className, href: hrefOf(fields) }, ...children);
}

function copyButton(text) {
  const button = element("button", { className: "copy" }, "Copy");
  button.onclick = async () => {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  };
  return button;
}

/** Give an element these children. Those that stay keep their focus, selection and scrolling. */
function setChildren(parent, children) {
  const wanted = new Set(children.filter(Boolean));
  for (const child of [...parent.childNodes]) {
    if (!wanted.has(child)) child.remove();
  }
  let next = parent.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
  return parent;
}

/** The elements of one part of the page, each kept for as long as its data is the same. */
class Drawing {
  #earlier = new Map();
  #current = new Map();

  /** Begin to draw again. What is not asked for this time is forgotten. */
  begin() {
    this.#earlier = this.#current;
    this.#current = new Map();
  }

  keep(key, data, draw) {
    const signature = JSON.stringify(data);
    let kept = this.#current.get(key) ?? this.#earlier.get(key);
    if (!kept || kept.signature !== signature) kept = { signature, node: draw() };
    this.#current.set(key, kept);
    return kept.node;
  }

  /** Keep a container, and give it these children. */
  fill(key, className, children) {
    const container = this.keep(key, className, () => box(className));
    return setChildren(container, children);
  }
}

/** Return a function that begins a task, and gives a test of whether that is still the latest. */
function latestOnly() {
  let latest = 0;
  return () => {
    const own = ++latest;
    return () => own === latest;
  };
}
