
import { spawnSync } from "node:child_process"

export const Apeira = async ({ client }) => ({
  config: async (config) => {
    config.mcp ??= {}
    config.mcp.apeira ??= { type: "local", command: server }
  },
  event: async ({ event }) => {
    if (event.type !== "session.idle") return
    // Not asynchronous, since `opencode run` exits right after this event. The hook returns at once.
    const input = JSON.stringify({ session_id: event.properties.sessionID })
    const warning = spawnSync("sh", ["-c", hook], { input, encoding: "utf8" }).stdout
    if (warning) {
      const message = JSON.parse(warning).systemMessage
      await client.tui.showToast({ body: { message, variant: "warning" } })
    }
  },
})
