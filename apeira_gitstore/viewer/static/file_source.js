// The data of a page that is a file. `LiveSource` has the same methods.

class FileSource {
  #rows = null;
  #last = null;

  /** List at least the latest conversations, and say whether those are all. */
  async latest() {
    return { rows: await this.rows(), isAll: true };
  }

  async rows() {
    this.#rows ??= this.#read("rows");
    return (await this.#rows) ?? [];
  }

  async table(name) {
    return (await this.#read(`table-${name}`)) ?? [];
  }

  /** Return a conversation with its entries, or null if there is none. */
  async conversation(id) {
    if (this.#last?.id === id) return this.#last;
    const number = (await this.rows()).findIndex((each) => each.id === id);
    this.#last = number < 0 ? null : await this.#read(`c${number}`);
    return this.#last;
  }

  /** Find the conversations that have all of the words. `among` lists ids, or is null for all. */
  async search(query, among, isWanted) {
    const words = wordsIn(query);
    const patterns = patternsOf(words);
    const chosen = among && new Set(among);
    const hits = [];
    let pausedAt = performance.now();
    for (const [number, row] of (await this.rows()).entries()) {
      if (chosen && !chosen.has(row.id)) continue;
      if (performance.now() > pausedAt + 50) {
        await pause();
        pausedAt = performance.now();
      }
      if (!isWanted()) break;
      const entries = (await this.#read(`c${number}`))?.entries ?? [];
      const texts = [titleOf(row), ...entries.flatMap((each) => [textOf(each), each.raw ?? ""])];
      if (!patterns.every((pattern) => texts.some((text) => pattern.test(text)))) continue;
      const [best] = entriesWith(entries, words);
      if (best)
        hits.push({ name: row.name, entry: best.id, snippet: snippetOf(best, words), words: [] });
    }
    return { hits, isAll: true };
  }

  /** A file never changes. */
  async watch() {}

  /** Parse an element's JSON once the browser has read that far. A file that was cut has null. */
  async #read(id) {
    while (!byId(id)?.nextElementSibling) {
      if (document.readyState !== "loading") return null;
      await pause();
    }
    return JSON.parse(byId(id).textContent);
  }
}
