// Each task of the build: when it worked, whether it ran, and why.

const STAGES = ["import", "pass", "emit", "compile", "weights", "link", "package"];

function drawTimeline(section) {
  const start = (task) => task.ended - task.seconds;
  const all = data.tasks.slice().sort((a, b) => start(a) - start(b));
  const zero = start(all[0]);
  const span = most(all.map((task) => task.ended)) - zero;
  const worked = all.filter((task) => task.status !== "cached");
  const stages = STAGES.flatMap((stage) => {
    const own = worked.filter((task) => task.stage === stage);
    return own.length ? [`${stage} ${seconds(sum(own.map((task) => task.seconds)))}`] : [];
  });
  const summary = worked.length
    ? `The last build that had work to do took ${seconds(span)}: ${stages.join(", ")}.`
    : "Every result was in the store.";

  let tasks = all;
  function onchange({ target }) {
    tasks = target.checked ? worked : all;
    list.resize(tasks.length);
  }
  section.append(
    html("p", {}, summary),
    html("label", {}, html("input", { type: "checkbox", onchange }), " Hide cached tasks"),
  );
  const list = new List(section, "Tasks", (number) => {
    const task = tasks[number];
    const [left, width] = [start(task) - zero, task.seconds].map((time) => (100 * time) / span);
    const hue = (215 + 47 * STAGES.indexOf(task.stage)) % 360;
    const style = `left:${left}%;width:${width}%;--hue:${hue}`;
    return html(
      "div",
      { class: task.status === "cached" ? "row faint" : "row" },
      cell("task", task.name.replace(`:${data.model}:${data.target}`, "")),
      cell("status", task.status),
      html("span", { class: "track" }, html("span", { class: task.status, style })),
      cell("number", seconds(task.seconds)),
      cell("faint rest", task.reason),
    );
  });
  list.resize(tasks.length);
  return `${count(worked.length)} of ${count(all.length)}`;
}
