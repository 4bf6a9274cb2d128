// The graph before and after, side by side. Rows are linked through the source's nodes.

class Pane {
  constructor(id, { columns, rows, paths }) {
    this.rows = rows.map((row) => Object.fromEntries(columns.map((name, i) => [name, row[i]])));
    this.paths = paths;
    this.width = most(this.rows.map((row) => row.dot)) + 8;
    this.marked = new Set();
    this.current = -1;
    this.readers = this.rows.map(() => []);
    this.byOrigin = new Map();
    this.rows.forEach((row, number) => {
      row.caption = row.name || row.origins.map((origin) => data.nodes[origin]).join(", ");
      for (const source of row.reads) this.readers[source].push(number);
      for (const origin of row.origins) {
        if (!this.byOrigin.has(origin)) this.byOrigin.set(origin, []);
        this.byOrigin.get(origin).push(number);
      }
    });
    this.list = new List(find(`#${id}`), `The graph ${id}`, (number) => this.draw(number));
    this.list.element.addEventListener("keydown", (event) => {
      const next = this.current + { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (!this.rows[next]) return;
      event.preventDefault();
      this.choose(next);
    });
  }

  counterparts(row) {
    return [...new Set(row.origins.flatMap((origin) => this.other.byOrigin.get(origin) ?? []))];
  }

  draw(number) {
    const row = this.rows[number];
    const kernel = row.kernel || this.other.rows[this.counterparts(row)[0]]?.kernel || "";
    const kind = row.name ? "port" : row.kernel ? "kernel" : kernel ? "part" : "";
    const op = cell(`op ${kind}`, row.label);
    op.style.cssText = `${colour(kernel)};margin-left:${16 * row.depth}px`;
    return html(
      "div",
      { class: this.marked.has(number) ? "row chosen" : "row", onclick: () => this.choose(number) },
      svg(
        "svg",
        { class: "rails", width: this.width, height: data.rowHeight },
        svg("path", { d: this.paths[row.path] }),
        svg("circle", { cx: row.dot, cy: data.rowHeight / 2, r: 2.5 }),
      ),
      op,
      cell("", row.type),
      cell("faint rest", row.caption),
    );
  }

  mark(numbers) {
    this.marked = new Set(numbers);
    if (numbers.length) this.list.reveal((this.current = least(numbers)));
    else this.list.refresh();
  }

  choose(number) {
    this.mark([number]);
    this.other.mark(this.counterparts(this.rows[number]));
    find("#details").replaceChildren(this.details(number));
  }

  details(number) {
    const row = this.rows[number];
    const link = (n) => html("button", { onclick: () => this.choose(n) }, this.rows[n].label);
    const timed = data.profile?.kernels.find((k) => row.kernel && k.kernel.startsWith(row.kernel));
    const time = timed ? `, ${seconds(timed.seconds / timed.calls)} a call` : "";
    const isGone = row.origins.length && !this.counterparts(row).length;
    const facts = {
      [row.kernel ? `Kernel ${row.kernel}` : "Node"]: `${row.label} → ${row.type}${time}`,
      "Source": row.caption,
      "Fate": isGone ? "a pass merged it into another node, or removed it" : "",
      "Ends because": row.reason,
      "Reads": row.reads.slice(0, 40).map(link),
      "Read by": this.readers[number].slice(0, 40).map(link),
    };
    const given = Object.entries(facts).filter(([, value]) => value.length);
    return html("dl", {}, given.flatMap(([key, x]) => [html("dt", {}, key), html("dd", {}, x)]));
  }

  matches(query) {
    const text = (row) => `${row.label} ${row.type} ${row.caption} ${row.kernel}`.toLowerCase();
    return this.rows.flatMap((row, number) => (text(row).includes(query) ? [[this, number]] : []));
  }
}

function drawGraphs() {
  const [before, after] = ["before", "after"].map((id) => new Pane(id, data[id]));
  [before.other, after.other] = [after, before];
  for (const pane of [before, after]) pane.list.resize(pane.rows.length);

  let found = [];
  let position = 0;
  function visit(next) {
    position = next % found.length;
    find("output").value = found.length ? `${position + 1} of ${count(found.length)}` : "";
    if (found.length) found[position][0].choose(found[position][1]);
  }
  find("input[type=search]").addEventListener("input", ({ target }) => {
    const query = target.value.trim().toLowerCase();
    found = query ? [...after.matches(query), ...before.matches(query)] : [];
    visit(0);
    if (query && !found.length) find("output").value = "nothing found";
  });
  find("form").addEventListener("submit", (event) => {
    event.preventDefault();
    if (found.length) visit(position + 1);
  });

  function showKernel(kernel) {
    const number = after.rows.findIndex((row) => row.kernel && kernel.startsWith(row.kernel));
    if (number < 0) return;
    after.choose(number);
    find("#graphs").scrollIntoView({ block: "nearest" });
  }
  return { after, showKernel };
}
