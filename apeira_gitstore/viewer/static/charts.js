// Drawing spending as bars. Each bar is a link that narrows the filters to what it stands for.

const DAY_MILLISECONDS = 86_400_000;
const MOST_COLUMNS = 62;
const COLOURS = 6; // The series beyond these share one more.

const MEASURES = {
  cost: { title: "Cost", text: (sums) => money(sums.cost, sums.unpriced) },
  turns: { title: "Turns", text: (sums) => count(sums.turns, "turn") },
};

function sumOf(spending) {
  const sums = { turns: 0, cost: 0, tokens: 0, unpriced: 0 };
  for (const each of spending) {
    for (const name of Object.keys(sums)) sums[name] += each[name];
  }
  return sums;
}

/** Sum up spending by one of its fields, the costliest first. */
function sumsBy(spending, field) {
  const groups = Map.groupBy(spending, (each) => each[field]);
  const sums = [...groups].map(([name, group]) => ({ name, ...sumOf(group) }));
  return sums.sort((a, b) => b.cost - a.cost || b.turns - a.turns);
}

// How to find the first and last day of the period that a date is in.
const UNITS = [
  {
    name: "day",
    days: 1,
    bounds: (year, month, day) => [
      [year, month, day],
      [year, month, day],
    ],
  },
  {
    name: "week",
    days: 7,
    bounds: (year, month, day, weekday) => [
      [year, month, day - weekday],
      [year, month, day - weekday + 6],
    ],
  },
  {
    name: "month",
    days: 30,
    bounds: (year, month) => [
      [year, month, 1],
      [year, month + 1, 0],
    ],
  },
  {
    name: "year",
    days: 365,
    bounds: (year) => [
      [year, 0, 1],
      [year, 11, 31],
    ],
  },
];

function periodOf(date, unit) {
  const sinceMonday = (date.getDay() + 6) % 7;
  const bounds = unit.bounds(date.getFullYear(), date.getMonth(), date.getDate(), sinceMonday);
  const [since, until] = bounds.map((parts) => isoDay(new Date(...parts, 12)));
  return { since, until };
}

/** Cut the time that some spending covers into days, weeks, months or years, with each one's. */
function periodsOf(spending) {
  const byDay = Map.groupBy(
    spending.filter((each) => isDay(each.day)),
    (each) => each.day,
  );
  const days = [...byDay.keys()].sort();
  if (!days.length) return { periods: [] };
  const [first, last] = [days[0], days.at(-1)].map(dateOf);
  const length = (last - first) / DAY_MILLISECONDS;
  const unit = UNITS.find((each) => length / each.days < MOST_COLUMNS) ?? UNITS.at(-1);
  const periods = [];
  let date = first;
  while (date <= last) {
    const period = periodOf(date, unit);
    const own = days.filter((day) => isInPeriod(day, period));
    periods.push({ ...period, spending: own.flatMap((day) => byDay.get(day)) });
    date = dateOf(period.until);
    date.setDate(date.getDate() + 1);
  }
  return { periods, unit: unit.name };
}

function periodText({ since, until }) {
  const [from, to] = [since, until].map((day) => dayText(dateOf(day).getTime()));
  return from === to ? from : `${from} to ${to}`;
}

const colourOf = (rank) => `series-${Math.min(rank, COLOURS)}`;

/** Draw one measure over time. `names` are the values of the field `by`, in the order of colours. */
function drawChart(measure, { periods, unit }, by, names, fields) {
  const { title, text } = MEASURES[measure];
  const highest = periods
    .map((each) => sumOf(each.spending))
    .sort((a, b) => b[measure] - a[measure])[0];
  const drawColumn = (period) => {
    // A week that the filters cut in two leads to the same part of it.
    const since = [period.since, fields.since ?? ""].sort().at(-1);
    const until = [period.until, fields.until ?? period.until].sort()[0];
    const sums = sumsBy(period.spending, by).filter((each) => each[measure] > 0);
    sums.sort((a, b) => names.indexOf(a.name) - names.indexOf(b.name));
    const drawBar = (each) => {
      const bar = link(`bar ${colourOf(names.indexOf(each.name))}`, {
        view: "overview",
        by,
        since,
        until,
        [by]: each.name,
      });
      bar.title = bar.ariaLabel = `${periodText({ since, until })}, ${each.name}: ${text(each)}`;
      bar.tabIndex = -1;
      bar.style.height = `${(100 * each[measure]) / highest[measure]}%`;
      return bar;
    };
    return box("column", ...sums.map(drawBar));
  };
  const ends = [periods[0].since, periods.at(-1).until].map((day) =>
    span("", dayText(dateOf(day).getTime())),
  );
  return element(
    "section",
    { className: `chart ${measure}` },
    element("h2", {}, `${title} by ${unit}`),
    box("caption", highest[measure] ? text(highest) : "None that is known"),
    box("columns", ...periods.map(drawColumn)),
    box("axis caption", ...ends),
  );
}

/** Draw a ranking, each line with a bar. `lines` have a `label`, `fields` and their sums. */
function drawRanking(title, lines) {
  const measure = lines.some((each) => each.cost) ? "cost" : "turns";
  const highest = Math.max(...lines.map((each) => each[measure])) || 1;
  const drawOne = (line) => {
    const bar = span(`meter ${line.colour ?? ""}`);
    bar.style.width = `${(100 * line[measure]) / highest}%`;
    const amounts = [
      span("caption", MEASURES.turns.text(line)),
      span("amount", MEASURES.cost.text(line)),
    ];
    return link("rank", line.fields, span("name", line.label), ...amounts, bar);
  };
  return element(
    "section",
    { className: "ranking" },
    element("h2", {}, title),
    ...lines.map(drawOne),
  );
}
