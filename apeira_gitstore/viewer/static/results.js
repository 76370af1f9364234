// Working out what the list holds: the latest conversations, or those of a search or the filters.

const TYPING_MILLISECONDS = 150;

let wantsAllRows = false; // Until the reader scrolls beyond the latest, the rest is not asked for.

/**
 * Return `items`, each a conversation's `row` with any `entry`, `snippet` and `words` of a match.
 * `hasMore` says that scrolling will bring more, and `isPlain` that nothing was looked for.
 */
async function findResults(fields, isWanted, isTyping) {
  if (wordsIn(fields.q).length) {
    if (isTyping) await pause(TYPING_MILLISECONDS);
    return isWanted() ? searchResults(fields, isWanted) : null;
  }
  if (fields.failed) return failedResults(fields);
  if (isFiltered(fields) || wantsAllRows) return plainResults(await chosenRows(fields), true);
  const { rows, isAll } = await source.latest();
  return plainResults(rows, isAll);
}

/** A subagent is listed under its parent, unless that is not in the list. */
function plainResults(rows, isAll) {
  const ids = new Set(rows.map((row) => row.id));
  const listed = rows.filter((row) => !row.parent || (isAll && !ids.has(row.parent)));
  const status = isAll ? count(listed.length, "conversation") : "The latest conversations";
  return { items: listed.map((row) => ({ row })), status, hasMore: !isAll, isPlain: true };
}

async function failedResults(fields) {
  const table = await source.table("failures");
  const failures = new Map(table.map(([id, amount, first]) => [id, { amount, first }]));
  let total = 0;
  const items = (await chosenRows(fields)).map((row) => {
    const { amount, first } = failures.get(row.id);
    total += amount;
    return { row, entry: first, failures: amount };
  });
  return { items, status: `${count(total, "failure")} in ${count(items.length, "conversation")}` };
}

/** Conversations with the words in their title come first, and then those with them in a name. */
async function searchResults(fields, isWanted) {
  const rows = await chosenRows(fields);
  const among = isFiltered(fields) ? rows.map((row) => row.id) : null;
  const { hits, isAll } = await source.search(fields.q, among, isWanted);
  const patterns = patternsOf(wordsIn(fields.q));
  const byName = new Map(rows.map((row) => [row.name, row]));
  const hitOf = new Map(hits.map((hit) => [byName.get(hit.name), hit]));
  const found = new Set([
    ...rows.filter((row) => hasAll(titleOf(row), patterns)),
    ...rows.filter((row) => hasAll([row.name, ...row.branchNames].join(" "), patterns)),
    ...hitOf.keys(),
  ]);
  found.delete(undefined);
  const items = [...found].map((row) => ({ ...hitOf.get(row), row }));
  const amount = count(items.length, "conversation");
  return { items, status: isAll ? `Found in ${amount}` : `The best ${amount}` };
}
