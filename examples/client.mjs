// Runs one read-only turn through `coder rpc`, as an editor would. Usage: node client.mjs PROMPT

import { spawn } from "node:child_process";
import process from "node:process";
import { createInterface } from "node:readline";

const bridge = spawn("coder", ["rpc"], { stdio: ["pipe", "pipe", "inherit"] });

/** @type {(method: string, params: object) => void} */
const send = (method, params) => {
  bridge.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: method, method, params })}\n`);
};

process.exitCode = 1;
send("session/create", { cwd: process.cwd(), env: process.env, mode: "plan" });
for await (const line of createInterface({ input: bridge.stdout })) {
  const { id, result, error, params } = JSON.parse(line);
  if (error) {
    throw new Error(error.message);
  }
  if (id === "session/create") {
    const input = [{ type: "text", text: process.argv.slice(2).join(" ") }];
    send("session/attach", { sessionId: result.sessionId });
    send("turn/submit", { sessionId: result.sessionId, input, onAsk: "deny" });
  }
  const { type, data } = params?.result ?? {};
  if (type === "message.completed" && data.role === "assistant" && data.text) {
    console.log(JSON.stringify(data.text));
  } else if (type === "turn.ended") {
    process.exitCode = data.state === "completed" ? 0 : 1;
    bridge.stdin.end();
  }
}
