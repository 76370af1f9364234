// The overview: what the conversations that pass the filters have cost, and where it went.

const DIMENSIONS = { project: "Project", model: "Model", source: "Program" };
const MOST_RANKED = 10;

const overview = new Drawing();

/** List the spending that passes the filters, each with its conversation's project and program. */
async function overviewData(fields) {
  const rows = new Map((await source.rows()).map((row) => [row.id, row]));
  const chosen = new Set((await chosenRows(fields)).map((row) => row.id));
  const spending = (await spendingWithin(fields)).filter((each) => chosen.has(each.id));
  for (const each of spending) {
    const row = rows.get(each.id);
    let top = row;
    while (rows.has(top.parent)) top = rows.get(top.parent); // A subagent counts with its parent.
    Object.assign(each, { project: projectOf(row), source: row.source ?? "apeira", top });
  }
  return spending;
}

function showOverview(spending, fields) {
  const by = Object.hasOwn(DIMENSIONS, fields.by) ? fields.by : "project";
  const data = [spending, by, fields.since, fields.until];
  drawPlainHeading("Overview");
  overview.begin();
  setChildren(byId("messages"), [
    overview.keep("all", data, () => drawOverview(spending, by, fields)),
  ]);
}

function drawOverview(spending, by, fields) {
  if (!spending.length) return box("overview", drawNotice("No turn passes the filters."));
  const conversations = sumsBy(spending, "top");
  const names = sumsBy(spending, by).map((each) => each.name);
  const time = periodsOf(spending);
  const measures = time.periods.length ? Object.keys(MEASURES) : [];
  const drawDimension = ([field, title]) => {
    const lines = sumsBy(spending, field)
      .slice(0, MOST_RANKED)
      .map((each, rank) => ({
        ...each,
        label: each.name,
        fields: { view: "overview", by, [field]: each.name },
        colour: field === by ? colourOf(rank) : null,
      }));
    return drawRanking(title, lines);
  };
  const costliest = conversations.slice(0, MOST_RANKED).map((each) => {
    return { ...each, label: titleOf(each.name), fields: { c: each.name.id } };
  });
  return box(
    "overview",
    drawTiles(sumOf(spending), conversations.length),
    drawLegend(by, names),
    box("charts", ...measures.map((measure) => drawChart(measure, time, by, names, fields))),
    box("rankings", ...Object.entries(DIMENSIONS).map(drawDimension)),
    box("costliest", drawRanking("The costliest conversations", costliest)),
    box(
      "caption",
      "Costs are estimates, at list prices. A “+” leaves out models whose price is unknown.",
    ),
  );
}

function drawTiles(sums, conversations) {
  const tile = (label, value) => box("tile", element("b", {}, value), span("caption", label));
  return box(
    "tiles",
    tile("Cost", money(sums.cost, sums.unpriced)),
    tile("Turns", sums.turns.toLocaleString("en")),
    tile("Conversations", conversations.toLocaleString("en")),
    tile(
      "Tokens",
      sums.tokens.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 }),
    ),
  );
}

function drawLegend(by, names) {
  const drawChoice = ([field, title]) => {
    const choice = link("button", { view: "overview", by: field }, `By ${title.toLowerCase()}`);
    if (field === by) choice.ariaCurrent = "true";
    return choice;
  };
  const labels = names.length > COLOURS ? [...names.slice(0, COLOURS), "Others"] : names;
  const keys = labels.map((label, rank) =>
    span("key caption", span(`dot ${colourOf(rank)}`), label),
  );
  return box("legend", box("choices", ...Object.entries(DIMENSIONS).map(drawChoice)), ...keys);
}
