// The page's connection to the daemon. It is made again whenever it drops.

/** @typedef {Record<string, any>} Json */

const MAX_PAUSE_MS = 5000;

/** Takes a ticket or a token out of the address, and keeps the token. */
async function logIn() {
  const given = new URLSearchParams(location.hash.slice(1));
  const ticket = given.get("ticket");
  let token = given.get("token");
  if (ticket || token) history.replaceState(null, "", location.pathname);
  if (ticket) {
    const response = await fetch("login", { method: "POST", headers: { authorization: `Bearer ${ticket}` } });
    token = response.ok ? await response.text() : null;
  }
  if (token) localStorage.setItem("token", token);
  return (localStorage.getItem("token") ?? "").replace(/\W/g, "");
}

export class Link {
  /** @type {WebSocket | undefined} */
  #socket;
  #lastId = 0;
  /** @type {Map<number, (response: Json) => void>} */
  #calls = new Map();
  /** @type {Map<number, (frame: Json) => void>} */
  #feeds = new Map();

  /**
   * Runs for as long as the token is good.
   * @param {() => void} onOpen
   * @param {(problem: string) => void} onProblem
   */
  async keep(onOpen, onProblem) {
    for (let pause = 100; ; pause = Math.min(2 * pause, MAX_PAUSE_MS)) {
      const token = await logIn();
      const socket = new WebSocket(new URL("rpc", location.href).href.replace(/^http/, "ws"), ["coderd", `bearer.${token}`]);
      socket.addEventListener("message", (message) => this.#hear(JSON.parse(message.data)));
      socket.addEventListener("open", () => {
        [this.#socket, pause] = [socket, 100];
        onOpen();
      });
      await new Promise((closed) => socket.addEventListener("close", closed));
      this.#socket = undefined;
      this.#calls.forEach((answer) => answer({ error: { message: "The connection dropped. Try again." } }));
      this.#calls.clear();
      this.#feeds.clear();
      // A WebSocket does not say why it was refused.
      const probe = await fetch("rpc", { method: "POST", headers: { authorization: `Bearer ${token}` } }).catch(() => {});
      if (probe && [401, 403].includes(probe.status)) return onProblem(await probe.text());
      onProblem("The daemon can't be reached. Trying again…");
      await new Promise((later) => setTimeout(later, pause));
    }
  }

  /** @param {Json} message */
  #hear(message) {
    this.#feeds.get(message.params?.subscription)?.(message.params.result);
    this.#calls.get(message.id)?.(message);
    this.#calls.delete(message.id);
  }

  /**
   * @param {string} method
   * @param {Json} params
   * @param {(frame: Json) => void} [onFrame] For a subscription.
   * @returns {Promise<any>}
   */
  call(method, params, onFrame) {
    return new Promise((resolve, reject) => {
      if (!this.#socket) throw new Error("Not connected. Nothing was sent.");
      this.#calls.set(++this.#lastId, ({ result, error }) => {
        if (error) return reject(new Error([error.message, error.data?.hint].join("\n").trim()));
        if (onFrame) this.#feeds.set(result, onFrame);
        resolve(result);
      });
      this.#socket.send(JSON.stringify({ jsonrpc: "2.0", id: this.#lastId, method, params }));
    });
  }

  /** @param {number} subscription */
  async detach(subscription) {
    if (this.#feeds.delete(subscription)) await this.call("session/detach", { subscription });
  }
}
