// What all sections are made of. Strings become text nodes, and never markup.

const data = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const cell = (kind, text) => html("span", { class: kind, title: text }, text);

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);
const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const count = (number) => number.toLocaleString("en");
const rounded = (number) => String(Number(number.toPrecision(3)));

function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 3);
  return `${rounded(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function seconds(time) {
  if (time >= 1) return `${rounded(time)} s`;
  return time >= 1e-3 ? `${rounded(time * 1e3)} ms` : `${rounded(time * 1e6)} µs`;
}

// A kernel has one colour in every section.
const colour = (kernel) => `--hue:${parseInt(kernel.slice(0, 6), 16) % 360 || 215}`;

// A list of any length, of which only the rows in view exist.
class List {
  constructor(parent, label, draw) {
    this.draw = draw;
    this.length = 0;
    this.sheet = html("div", {});
    const attributes = { class: "list", tabindex: 0, role: "group", "aria-label": label };
    this.element = html("div", { ...attributes, onscroll: () => this.refresh() }, this.sheet);
    parent.append(this.element);
  }

  resize(length) {
    this.length = length;
    this.sheet.style.height = `${length * data.rowHeight}px`;
    this.refresh();
  }

  refresh() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(Math.floor(scrollTop / data.rowHeight) - 10, 0);
    const end = Math.min(Math.ceil((scrollTop + clientHeight) / data.rowHeight) + 10, this.length);
    const rows = [];
    for (let number = first; number < end; number++) {
      rows.push(this.draw(number));
      rows.at(-1).style.top = `${number * data.rowHeight}px`;
    }
    this.sheet.replaceChildren(...rows);
  }

  reveal(number) {
    const { scrollTop, clientHeight } = this.element;
    const top = number * data.rowHeight;
    if (top < scrollTop || top + data.rowHeight > scrollTop + clientHeight) {
      this.element.scrollTop = top - clientHeight / 3;
    }
    this.refresh();
  }
}

// An axis maps values to shares of its length, and has ticks: values with their labels.
function chart(width, height, across, up) {
  const [left, right, top, bottom] = [64, width - 16, 20, height - 36];
  const x = (value) => left + across.share(value) * (right - left);
  const y = (value) => bottom - up.share(value) * (bottom - top);
  const text = (x, y, anchor, label) => svg("text", { x, y, "text-anchor": anchor }, label);
  const element = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img" },
    across.ticks.flatMap(([value, label]) => [
      svg("path", { class: "grid", d: `M${x(value)} ${top}V${bottom}` }),
      text(x(value), bottom + 15, "middle", label),
    ]),
    up.ticks.flatMap(([value, label]) => [
      svg("path", { class: "grid", d: `M${left} ${y(value)}H${right}` }),
      text(left - 6, y(value) + 4, "end", label),
    ]),
    text((left + right) / 2, height - 4, "middle", across.title),
    text(left, 11, "start", up.title),
  );
  return { element, x, y };
}
