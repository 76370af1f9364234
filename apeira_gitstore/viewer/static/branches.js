// Reading a conversation's tree of entries as branches, and a branch as the blocks that are drawn.

const SPOKEN_KINDS = new Set(["user", "assistant", "event", "approval"]);

/** List a branch's entries, from its first. */
function pathOf(conversation, branch) {
  if (!branch.path) {
    const { entries } = conversation;
    branch.path = [];
    for (let at = branch.tip; at >= 0; at = entries[at].parent) branch.path.push(entries[at]);
    branch.path.reverse();
  }
  return branch.path;
}

/** Find a branch that has an entry. The active one comes first. */
function branchWith(conversation, entry) {
  if (!conversation.owners) {
    conversation.owners = new Map();
    for (const branch of conversation.branches.toReversed()) {
      for (const each of pathOf(conversation, branch)) conversation.owners.set(each, branch);
    }
  }
  return conversation.owners.get(entry);
}

/** List the entries that other branches have in the place of this one. */
function rivalsOf(conversation, entry) {
  conversation.followers ??= Map.groupBy(conversation.entries, (each) => each.parent);
  return conversation.followers.get(entry.parent).filter((each) => each !== entry);
}

/** Name a branch, with the first words in which it differs from the active one. */
function branchLabel(conversation, branch) {
  const [active] = conversation.branches;
  if (branch === active) return `${branch.name} (active)`;
  const trunk = pathOf(conversation, active);
  const own = pathOf(conversation, branch).find((each, at) => each !== trunk[at] && textOf(each));
  const name = branch.kept ? `${branch.name} (no branch)` : branch.name;
  return own ? `${name}: ${shortened(textOf(own), 32)}` : name;
}

/** Pair each call with its result. Any other entry is a row by itself. */
function rowsOf(path) {
  const rows = [];
  const waiting = new Map();
  for (const entry of path) {
    if (entry.kind === "result" && waiting.has(entry.call)) {
      waiting.get(entry.call).result = entry;
      waiting.delete(entry.call);
      continue;
    }
    const row = { entry };
    if (entry.kind === "call") waiting.set(entry.call, row);
    rows.push(row);
  }
  return rows;
}

/** Group rows into blocks: a message alone, or a run of what comes between messages. */
function blocksOf(path) {
  const blocks = [];
  let run = null;
  for (const row of rowsOf(path)) {
    if (SPOKEN_KINDS.has(row.entry.kind)) {
      blocks.push([row]);
      run = null;
    } else if (run) {
      run.push(row);
    } else {
      run = [row];
      blocks.push(run);
    }
  }
  return blocks;
}

const isRowOf = (row, id) => id !== undefined && (row.entry.id === id || row.result?.id === id);
const hasFailed = (row) => (row.result ?? row.entry).trouble === "failed";

/** Count the calls that changed each file. */
function changedFiles(path) {
  const edits = new Map();
  for (const file of path.flatMap((entry) => entry.files ?? [])) {
    edits.set(file, (edits.get(file) ?? 0) + 1);
  }
  return edits;
}
