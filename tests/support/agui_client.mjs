// Drives a server with the real AG-UI client: `node agui_client.mjs FOLDER URL`.
import { createRequire } from "node:module";

const [folder, url] = process.argv.slice(2);
const { HttpAgent } = createRequire(`${folder}/`)("@ag-ui/client");
const client = (initialMessages = []) => new HttpAgent({ url, threadId: "chat", initialMessages });
const said = (agent) =>
  agent.messages.map((each) => `${each.role} ${each.content || each.toolCalls[0].function.name}`);
const report = {};

const agent = client([{ id: "first", role: "user", content: "Refund it" }]);
let outcome;
await agent.runAgent({}, { onEvent: ({ event }) => void (outcome = event.outcome ?? outcome) });
report.asked = said(agent);

// The tab closes while the approved tool is running, and another opens.
const answer = { interruptId: outcome.interrupts[0].id, status: "resolved", payload: { approved: true } };
const closing = agent.runAgent({ resume: [answer] }).catch(() => {});
await fetch(`${url}/tool-has-started`);
agent.abortRun();
await closing;
const reopened = client();
report.streamed = "";
await reopened.runAgent({}, {
  onMessagesSnapshotEvent: () => void fetch(`${url}/let-it-end`),
  onTextMessageContentEvent: ({ event }) => void (report.streamed += event.delta),
});
report.reopened = said(reopened);
report.state = reopened.state;

await reopened.runAgent({ forwardedProps: { before: reopened.messages.at(-1).id } });
report.regenerated = said(reopened).at(-1);
const editing = client([{ id: "second", role: "user", content: "Never mind" }]);
await editing.runAgent({ forwardedProps: { before: "first" } });
editing.setMessages([{ id: "second", role: "user", content: "Never mind" }]);
await editing.runAgent({ forwardedProps: { before: "first" } }); // A repeat changes nothing.
report.edited = said(editing);
console.log(JSON.stringify(report));
