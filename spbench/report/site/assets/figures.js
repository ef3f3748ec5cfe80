// The plots of the latest results: against density or devices, and case by case.
"use strict";

function pointLabels(figure, { impl, x, y, points, intervals }, placeOf) {
  const spelt = (value) => quantity(value, figure.unit);
  return y.map((value, i) => [
    `${impl}: ${spelt(value)}${intervals[i] ? ` (${intervals[i].map(spelt).join(" to ")})` : ""}`,
    placeOf(x[i]),
    describeRun(points[i]),
  ]);
}

// A line that a later one would hide is drawn wider and paler, so that it shows around it.
function unhide(traces) {
  const covers = (top, low) => low.y.every((y, i) => Math.abs(Math.log(y / top.y[i])) < 0.12);
  traces.forEach((one, i) => {
    const depth = traces.slice(i + 1).filter((later) => covers(later, one)).length;
    Object.assign(one.line, { width: one.line.width + 3 * depth });
    Object.assign(one.marker, { size: one.marker.size + 5 * depth });
    if (depth) one.opacity = 0.7;
  });
}

function linePlot(figure, shown) {
  const lines = figure.lines.filter(({ impl }) => shown.has(impl));
  const density = figure.x === "density";
  const place = (x) => (density ? 100 * x : x);
  const placeOf = (x) => (density ? `Density ${plain(place(x))}%` : `Devices: ${x}`);
  const [yaxis, size] = valueAxis(figure.y, figure.unit, lines.flatMap((line) => line.y));
  const traces = lines.map((line) => {
    const { impl, x, y, intervals } = line;
    const one = trace(impl, x.map(place), y.map((value) => value / size), pointLabels(figure, line, placeOf));
    return { ...one, error_y: errorBars(y, intervals, size, one.line.color) };
  });
  unhide(traces);
  const xs = distinct(traces.flatMap((one) => one.x.map((x) => Number(x.toPrecision(2)))));
  const xaxis = density
    ? axis("Density (% of elements stored, log scale)", { type: "log", ...logTicks(...extent(xs), xs) })
    : axis("Devices", { type: "log", tickvals: xs });
  const marked = figure.crossings.find((one) => one.density && shown.has(one.impl));
  if (!marked) return [traces, { xaxis, yaxis }];
  const at = place(marked.density);
  const verb = marked.is_tie ? "ties with" : "passes";
  const label = above(Math.log10(at), `dense ${verb} ${marked.impl} at ${Number(at.toPrecision(2))}%`);
  label.xanchor = at ** 2 > xs[0] * xs.at(-1) ? "right" : "left";
  return [traces, { xaxis, yaxis, shapes: [upright(at, themed(LOOKS.get(marked.impl)[0]))], annotations: [label] }];
}

function casePlot(figure, shown, host, marked) {
  const lines = figure.lines.filter(({ impl }) => shown.has(impl));
  const placeOf = (x) => [figure.cases[x], ABOUT.get(figure.cases[x])].filter(Boolean).join(": ");
  const [xaxis, size] = valueAxis(figure.y, figure.unit, lines.flatMap((line) => line.y));
  const traces = lines.map((line, n) => {
    const rows = line.x.map((row) => row + (0.7 * (n + 0.5)) / lines.length - 0.35);
    const one = trace(line.impl, line.y.map((value) => value / size), rows, pointLabels(figure, line, placeOf));
    return { ...one, mode: "markers", error_x: errorBars(line.y, line.intervals, size, one.line.color) };
  });
  const names = figure.cases.map((name) => name.slice(figure.title.length).replace(/^\//, "") || name);
  // A rule between the rows, since each holds several markers.
  const line = { color: theme("grid"), width: 1 };
  const shapes = names.map((_, row) => ({ type: "line", xref: "paper", x0: 0, x1: 1, y0: row + 0.5, y1: row + 0.5, line }));
  const row = figure.cases.indexOf(marked);
  const band = { type: "rect", xref: "paper", x0: 0, x1: 1, y0: row - 0.5, y1: row + 0.5, layer: "below" };
  if (row >= 0) shapes.push({ ...band, fillcolor: theme("warn-fill"), line: { width: 0 } });
  const yaxis = { ...rowAxis(names, 0.27 * host.clientWidth), showgrid: false };
  return [traces, { xaxis, yaxis, shapes, height: 80 + 44 * Math.max(names.length, 2) }];
}

const implsOf = (figure) => figure.lines.map(({ impl }) => impl);

function startOperation() {
  const host = byId("operation-plot");
  watch(GROUPS.operation, async (query) => {
    const chooser = new Chooser("operation", "operation", query);
    const titles = (env) => env.operations.map(({ title }) => title);
    const all = distinct(REPORT.envs.flatMap(titles));
    const name = chooser.choose("operation", "operation", all.map((one) => [one, one]), { lines: "", mark: "" });
    const envs = REPORT.envs.filter((env) => titles(env).includes(name));
    const key = chooser.choose("on", "machine", envs.map((env) => [env.key, env.label]));
    const figure = envs.find((env) => env.key === key).operations.find(({ title }) => title === name);
    await draw(host, implsOf(figure), (shown) => casePlot(figure, shown, host, query.get("mark")), "operation", "lines", query.getAll("lines"));
    const known = figure.cases.filter((one) => ABOUT.has(one));
    const terms = known.flatMap((one) => [element("dt", {}, one.split("/").at(-1)), element("dd", {}, ABOUT.get(one))]);
    const summary = element("summary", {}, "What the cases are");
    if (known.length) host.append(element("details", { className: "terms" }, summary, element("dl", {}, ...terms)));
  });
}

function startFigures() {
  for (const host of document.querySelectorAll(".plot[data-kind]")) {
    const { env, kind, index } = host.dataset;
    const figure = REPORT.envs[env][kind][index];
    watch([figure.id], async (query) => {
      await draw(host, implsOf(figure), (shown) => linePlot(figure, shown), figure.id, figure.id, query.getAll(figure.id));
      await new Promise((resume) => setTimeout(resume)); // Lets the page scroll between plots.
    });
  }
}
