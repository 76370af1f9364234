// The data of a page that is served. It asks each second whether the store has changed: a
// connection that stayed open would use up one of the six that a browser allows for all its tabs.

const POLL_MILLISECONDS = 1000;

class LiveSource {
  #answers = new Map(); // Each holds until the store changes.
  #last = null;
  #seen = null; // The version of the store that the page shows.
  #version = this.#ask("version").catch(() => null);

  latest() {
    return this.#remembered("latest", () => this.#ask("latest"));
  }

  rows() {
    return this.#remembered("rows", () => this.#ask("rows"));
  }

  table(name) {
    return this.#remembered(`table/${name}`, () => this.#ask(`table/${name}`));
  }

  conversation(id) {
    const question = async () => {
      const known = this.#last?.id === id ? this.#last : null;
      const query = new URLSearchParams({ id, known: known?.version ?? "" });
      const answer = await this.#ask(`conversation?${query}`);
      this.#last = known && answer?.version === known.version ? known : answer;
      return this.#last;
    };
    return this.#remembered("conversation", question, id);
  }

  search(query, among) {
    const body = JSON.stringify({ query, among });
    return this.#remembered("search", () => this.#ask("search", { method: "POST", body }), body);
  }

  /** Call `onChange` after each change of the store, and `onError` while it cannot be reached. */
  async watch(onChange, onError) {
    this.#seen = await this.#version;
    while (true) {
      await pause(POLL_MILLISECONDS);
      try {
        const version = await this.#ask("version");
        if (version === this.#seen) continue;
        this.#seen = version;
        this.#answers.clear();
        onChange();
      } catch (error) {
        this.#seen = null;
        onError(error);
      }
    }
  }

  /** Keep the latest answer to each kind of question. */
  #remembered(kind, question, about = "") {
    if (this.#answers.get(kind)?.about !== about) {
      // The version is read first, so that no change after an answer goes unnoticed.
      const answer = this.#version.then(question);
      answer.catch(() => (this.#seen = null)); // It is then asked again after the next poll.
      this.#answers.set(kind, { about, answer });
    }
    return this.#answers.get(kind).answer;
  }

  async #ask(path, options) {
    let response;
    try {
      response = await fetch(path, options);
    } catch {
      throw new Error(
        "The viewer has stopped, so this page is out of date. Run `apeira view` again.",
      );
    }
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }
}

const source = settings.isLive ? new LiveSource() : new FileSource();
