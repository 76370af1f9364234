// The filters: which conversations they choose, and their controls.

const NO_PROJECT = "No project";
const FILTER_LABELS = { since: "From", until: "To", file: "Changed" };

const projectOf = (row) => row.project ?? NO_PROJECT;
const isFiltered = (fields) => FILTERS.some((name) => fields[name]);
const isDay = (day) => /^\d{4}-\d\d-\d\d$/.test(day);

function isInPeriod(day, { since, until }) {
  if (!since && !until) return true;
  return isDay(day) && (!since || day >= since) && (!until || day <= until);
}

/** List what each conversation spent on each day with each model, within the period and model. */
async function spendingWithin(fields) {
  const all = (await source.table("spending")).map(
    ([id, day, model, turns, cost, tokens, unpriced]) => {
      return { id, day, model, turns, cost, tokens, unpriced };
    },
  );
  return all.filter(
    (each) => isInPeriod(each.day, fields) && (!fields.model || each.model === fields.model),
  );
}

/** List the conversations that pass every filter, the latest first. */
async function chosenRows(fields) {
  let rows = await source.rows();
  const keepAmong = (ids) => {
    const kept = new Set(ids);
    rows = rows.filter((row) => kept.has(row.id));
  };
  if (fields.project) rows = rows.filter((row) => projectOf(row) === fields.project);
  if (fields.source) rows = rows.filter((row) => row.source === fields.source);
  if (fields.since || fields.until || fields.model) {
    keepAmong((await spendingWithin(fields)).map((each) => each.id));
  }
  if (fields.file) {
    const pattern = patternOf([fields.file.trim()]);
    const files = await source.table("files");
    keepAmong(
      files.filter(([, paths]) => paths.some((path) => pattern.test(path))).map(([id]) => id),
    );
  }
  if (fields.failed) keepAmong((await source.table("failures")).map(([id]) => id));
  return rows;
}

/** Make the controls say what the address says. */
function showFilters(fields) {
  for (const name of LIST_FIELDS) {
    const control = controlOf(name);
    const value = fields[name] ?? "";
    if (control.type === "checkbox") control.checked = Boolean(value);
    else if (control.matches("select"))
      offer(
        control,
        [...control.options].map((e) => e.value),
        value,
      );
    else if (control.value !== value) control.value = value;
  }
  const drawChip = (name) => {
    const label =
      name === "failed" ? "Failed" : `${FILTER_LABELS[name] ?? ""} ${fields[name]}`.trim();
    const properties = { className: "chip", title: "Remove this filter" };
    return element("button", { ...properties, onclick: () => setFilter(name, "") }, `${label} ✕`);
  };
  byId("chosen").replaceChildren(...FILTERS.filter((name) => fields[name]).map(drawChip));
}

const controlOf = (name) => byId(name === "q" ? "search" : name);

/** Give a menu its choices, among which is always the present one. */
function offer(select, values, chosen = select.value) {
  const sorted = [...new Set(["", chosen, ...values.filter(Boolean)])].sort();
  if (sorted.length !== select.length || sorted.some((value, at) => select[at].value !== value)) {
    select.replaceChildren(...sorted.map((value) => element("option", { value }, value || "All")));
  }
  select.value = chosen;
}

/** Fill the menus, once they can be seen: it takes the whole list. */
async function offerChoices() {
  if (!byId("filters").open) return;
  const rows = await source.rows();
  offer(byId("project"), rows.map(projectOf));
  offer(
    byId("source"),
    rows.map((row) => row.source),
  );
  offer(
    byId("model"),
    (await spendingWithin({})).map((each) => each.model),
  );
}

function setFilter(name, value) {
  amend({ [name]: value || null });
  follow({ isRefresh: true });
}

function listenToFilters() {
  for (const name of LIST_FIELDS) {
    const control = controlOf(name);
    const valueNow = () => (control.type === "checkbox" ? control.checked && "1" : control.value);
    control.oninput = () => setFilter(name, valueNow());
  }
  byId("filters").ontoggle = () => offerChoices().catch(showError);
}
