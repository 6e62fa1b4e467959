// Stands between a test and `coder acp`, so that each message passes through the official SDK's client, and through its
// JSON Schema. What does not fit ends this program.

import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { Readable, Writable } from "node:stream";
import * as acp from "@agentclientprotocol/sdk";
import { Ajv2020 } from "ajv/dist/2020.js";

const schema = JSON.parse(readFileSync(new URL("node_modules/@agentclientprotocol/sdk/schema/v1/schema.json", import.meta.url)));
const ajv = new Ajv2020({ strict: false, validateFormats: false }).addSchema(schema, "acp");
const say = (message) => console.log(JSON.stringify(message));

function check(method, isResponse, value) {
  const [name] = Object.entries(schema.$defs).find(([name, it]) => it["x-method"] === method && name.endsWith("Response") === isResponse);
  if (ajv.validate(`acp#/$defs/${name}`, value)) return value;
  console.error(`not a ${name}: ${JSON.stringify(value)}\n${ajv.errorsText()}`);
  process.exit(1);
}

const agent = spawn(process.argv[2], ["acp"], { stdio: ["pipe", "pipe", "inherit"] });
createInterface(agent.stdout).on("line", (line) => {
  const { method, params } = JSON.parse(line);
  if (method) check(method, false, params);
});
const waiting = new Map();
const client = acp
  .client({ name: "test" })
  .onNotification("session/update", ({ params }) => say({ method: "session/update", params }))
  .onRequest("session/request_permission", ({ params, signal }) => {
    const id = `ask-${waiting.size}`;
    signal.addEventListener("abort", () => say({ method: "$/cancel_request", params: { requestId: id } }));
    say({ id, method: "session/request_permission", params });
    return new Promise((answer) => waiting.set(id, answer));
  });
await client.connectWith(acp.ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout)), async (context) => {
  for await (const line of createInterface(process.stdin)) {
    const { id, method, params, result } = JSON.parse(line);
    if (!method) waiting.get(id)(result);
    else if (!id) await context.notify(method, params);
    else {
      // After the updates that came before it.
      const answer = (message) => setImmediate(() => say({ id, ...message }));
      context.request(method, params).then(
        (result) => answer({ result: check(method, true, result) }),
        (error) => answer({ error: { message: error.message } }),
      );
    }
  }
});
agent.kill();
