// The arena over time: a box for each buffer, as wide as it lives and as high as it is large.

function linearAxis(title, end, label) {
  const step = 2 ** Math.max(Math.ceil(Math.log2(end / 8)), 0);
  const ticks = Array.from({ length: Math.floor(end / step) + 1 }, (_, i) => i * step);
  return { title, share: (value) => value / end, ticks: ticks.map((x) => [x, label(x)]) };
}

function drawMemory(section, showKernel) {
  if (!data.memory?.buffers.length) {
    const absence = data.memory ? "No result needs a buffer." : "This target has no memory plan.";
    section.append(html("p", {}, absence));
    return;
  }
  const { size, buffers } = data.memory;
  const steps = most(buffers.map((buffer) => buffer.last)) + 1;
  const live = new Array(steps + 1).fill(0);
  for (const buffer of buffers) {
    live[buffer.first] += buffer.size;
    live[buffer.last + 1] -= buffer.size;
  }
  for (let step = 1; step <= steps; step++) live[step] += live[step - 1];

  const across = linearAxis("step", steps, count);
  const { element, x, y } = chart(1300, 280, across, linearAxis("offset", size, bytes));
  const boxes = buffers.map(({ offset, size, first, last, type, maker, kernel }) =>
    svg(
      "rect",
      {
        class: "mark",
        style: colour(kernel),
        x: x(first),
        y: y(offset + size),
        width: x(last + 1) - x(first),
        height: y(offset) - y(offset + size),
        "stroke-width": Math.min((y(offset) - y(offset + size)) / 8, 0.5),
        onclick: () => showKernel(kernel),
      },
      svg("title", {}, `${maker} → ${type}\n${bytes(size)}, steps ${first} to ${last}`),
    ),
  );
  const line = live.slice(0, steps).map((total, step) => `V${y(total)}H${x(step + 1)}`);
  filled(element, { "aria-label": "Buffers by step and offset" }, [
    boxes,
    svg("path", { class: "live", d: `M${x(0)} ${y(0)}${line.join("")}` }),
  ]);
  const total = sum(buffers.map((buffer) => buffer.size));
  const summary =
    `${count(buffers.length)} buffers of ${bytes(total)} in all share an arena of ${bytes(size)}. ` +
    `The line is what is live, at most ${bytes(most(live))}.`;
  section.append(html("p", {}, summary), element);
}
