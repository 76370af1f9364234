// Writing numbers, money and times.

function count(number, one, many = `${one}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
}

/** Write a cost as `apeira stats` does. A plus says that some tokens have no known price. */
function money(cost, unpricedTokens = 0) {
  if (!cost) return unpricedTokens ? "unknown" : "$0";
  const digits = cost >= 0.1 ? 2 : 4;
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  const amount = `$${cost.toLocaleString("en", options)}`;
  return unpricedTokens ? `${amount}+` : amount;
}

const isKnownTime = (time) => time > 0 && time < 8e15;

function timeFormat(options) {
  let format;
  return (time) => {
    if (!isKnownTime(time)) return "";
    format ??= new Intl.DateTimeFormat([], options);
    return format.format(time);
  };
}

const monthText = timeFormat({ month: "long", year: "numeric" });
const dayText = timeFormat({ dateStyle: "medium" });
const minuteText = timeFormat({ dateStyle: "medium", timeStyle: "short" });

/** Write a date's local day as in 2027-01-02. */
function isoDay(date) {
  const padded = (number) => String(number).padStart(2, "0");
  return `${date.getFullYear()}-${padded(date.getMonth() + 1)}-${padded(date.getDate())}`;
}

const dateOf = (day) => new Date(`${day}T12:00`);
const dotted = (...parts) => parts.filter(Boolean).join(" · ");
const projectName = (conversation) => conversation.project?.split("/").at(-1);
const titleOf = (conversation) => conversation.title || conversation.name || "Untitled";

function shortened(text, length) {
  const line = text
    .slice(0, 10 * length)
    .replace(/\s+/g, " ")
    .trim();
  return line.length > length ? `${line.slice(0, length).toWellFormed()}…` : line;
}
