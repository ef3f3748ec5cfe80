// One case's history, on one machine or on several laid over each other.
"use strict";

const METRIC_TITLES = new Map([
  ["time", "Time per call"],
  ["peak_bytes", "Peak memory"],
  ["temp_bytes", "Temporary buffers"],
  ["compile", "Compile time"],
  ["trace", "Tracing and lowering"],
  ["import", "Import time"],
  ["prepare", "Prepare time"],
  ["value", "Value"],
]);
const metricTitle = (metric) => METRIC_TITLES.get(metric) ?? metric;
const DASHES = ["solid", "dot", "dash", "dashdot", "longdash"];
const MOST_RELEASES = 12;

// A line through the runs of committed code, and hollow markers for the others.
function seriesTraces(series, size, places, machine) {
  const isDirty = (i) => REPORT.points[series.points[i]].dirty;
  const indices = [...series.points.keys()];
  const [clean, dirty] = [false, true].map((wanted) => {
    const own = indices.filter((i) => isDirty(i) === wanted);
    const values = own.map((i) => series.values[i]);
    return trace(
      series.impl,
      own.map((i) => places.get(series.points[i])),
      values.map((value) => (value === null ? null : value / size)),
      own.map((i) => [
        `${series.impl}: ${series.values[i] === null ? "no value" : quantity(series.values[i], series.unit)}`,
        describeRun(series.points[i]),
        ...(machine ? [machine] : []),
      ]),
    );
  });
  if (places.size > 50) {
    clean.marker.size = 4;
    clean.line.width = 1;
  }
  dirty.mode = "markers";
  dirty.marker.symbol += "-open";
  return [clean, dirty].filter((one) => one.x.length);
}

// Runs are evenly spaced, since many nights may measure one commit.
function runAxis(points, width) {
  const every = Math.ceil(points.length / Math.max(2, Math.floor(width / 130)));
  const tickvals = [...points.keys()].filter((place) => place % every === 0);
  const ticktext = tickvals.map((place) => {
    const { date, commit } = REPORT.points[points[place]];
    return `${date}<br>${plotText(commit.slice(0, 8))}`;
  });
  const margin = 0.5 + points.length / 100;
  const range = [-margin, points.length - 1 + margin];
  return axis("Runs, in the order of their commits", { tickvals, ticktext, range, showgrid: false });
}

function stepItem({ impl, change, detail, point, open }, number) {
  const size = element("b", { className: open ? "change open" : "change" }, change);
  const more = element("small", {}, ` ${detail} · ${describeRun(point)}`);
  return element("li", {}, tag(number, ""), size, element("span", {}, chip(impl), more));
}

// Each value of `other` over that of `own` on the same commit, or else over the last one before it.
function ratiosOf(own, other) {
  const valued = (series) => series.points.map((point, i) => [point, series.values[i]]).filter(([, v]) => v > 0);
  const bases = valued(own);
  const byCommit = new Map(bases.map((base) => [REPORT.points[base[0]].commit || null, base]));
  return valued(other).map(([point, value]) => {
    const base = byCommit.get(REPORT.points[point].commit) ?? bases.findLast(([at]) => at < point);
    return [point, value / (base ?? bases[0])[1]];
  });
}

function ratioTraces(lines, places) {
  const owns = lines.filter(({ layer }) => !layer);
  return lines.filter(({ layer }) => layer).flatMap((other) => {
    const own = owns.findLast(({ impl, version, values }) => impl === other.impl && version === other.version && values.some((v) => v > 0));
    const ratios = own ? ratiosOf(own, other) : [];
    const labels = ratios.map(([point, ratio]) => [`${other.impl}: ${digits(ratio)}×`, describeRun(point), `${other.machine} over ${own.machine}`]);
    const one = trace(other.impl, ratios.map(([point]) => places.get(point)), ratios.map(([, ratio]) => ratio), labels);
    Object.assign(one.line, { dash: DASHES[other.layer % DASHES.length] });
    Object.assign(one.marker, { size: 5 });
    return ratios.length ? [{ ...one, yaxis: "y2" }] : [];
  });
}

// The points at which the JAX release changed.
function releasesIn(points) {
  const jax = (point) => REPORT.points[point].jax;
  const changed = points.filter((point, i) => i && jax(point) && jax(point) !== jax(points[i - 1]));
  return changed.length > MOST_RELEASES ? [] : changed;
}

// `layers` are a machine's label and its history, the chosen one first.
async function drawHistory(layers, metric, wanted) {
  const host = byId("history-plot");
  const series = layers.flatMap(([machine, history], layer) =>
    history.series.filter((one) => one.metric === metric).map((one) => ({ ...one, machine, layer })),
  );
  const steps = layers[0][1].steps.filter((step) => step.metric === metric);
  // Steps at one run share a number, which ties the list to the plot.
  const marked = distinct(steps.map((step) => step.point));
  const number = (point) => String(marked.indexOf(point) + 1);
  byId("history-steps").replaceChildren(...steps.map((step) => stepItem(step, number(step.point))));

  const measured = series.filter((one) => one.values.some((value) => value !== null));
  if (!measured.length) return replacePlot(host, note("No run has a value for this. The table of cases says why."));
  const pointsOf = (some) => distinct(some.flatMap((one) => one.points)).sort((a, b) => a - b);
  const points = pointsOf(series);
  const releases = releasesIn(pointsOf(series.filter(({ layer }) => !layer)));
  const places = new Map(points.map((point, place) => [point, place]));
  // A step lies between the last good run and the first bad one.
  const before = (point) => places.get(point) - 0.5;
  const latest = element("ul", { className: "note", id: "history-ratios" });

  function plot(shown) {
    const lines = measured.filter(({ impl }) => shown.has(impl));
    const own = steps.filter(({ impl }) => shown.has(impl));
    const values = lines.flatMap((one) => one.values).filter((value) => value !== null);
    const [yaxis, size] = valueAxis(metricTitle(metric), lines.at(-1).unit, values);
    const traces = lines.flatMap((one) => {
      const drawn = seriesTraces(one, size, places, layers[1] && one.machine);
      for (const { line } of drawn) line.dash = DASHES[one.layer % DASHES.length];
      return drawn;
    });
    const inside = { y: 1, yanchor: "top", xanchor: "right", textangle: -90, font: { size: 10 } };
    const layout = {
      xaxis: runAxis(points, host.clientWidth),
      yaxis,
      height: 380,
      shapes: [
        ...own.map((step) => upright(before(step.point), themed(LOOKS.get(step.impl)[0]))),
        ...releases.map((point) => upright(before(point), theme("edge"), "dot")),
      ],
      annotations: [
        ...marked.filter((at) => own.some((step) => step.point === at)).map((at) => above(before(at), number(at))),
        ...releases.map((point) => ({ ...above(before(point), `JAX ${REPORT.points[point].jax}`), ...inside })),
      ],
    };
    const ratios = ratioTraces(lines, places);
    const lasts = ratios.map(({ customdata }) => customdata.at(-1));
    latest.replaceChildren(...lasts.map(([ratio, , sides]) => element("li", {}, `Latest ratio, ${sides}, for ${ratio}`)));
    if (ratios.length) {
      yaxis.domain = [0.33, 1];
      layout.yaxis2 = ratioAxis("Ratio", ratios.flatMap((one) => one.y), { domain: [0, 0.26] });
      Object.assign(layout, { height: 500, xaxis: { ...layout.xaxis, anchor: "y2" } });
    }
    return [[...traces, ...ratios], layout];
  }

  await draw(host, distinct(measured.map(({ impl }) => impl)), plot, "history", "impl", wanted);
  const strokes = ["Solid", "Dotted", "Dashed", "Dash and dot", "Long dashes"];
  const told = layers.map(([machine], layer) => `${strokes[layer % strokes.length]}: ${machine}.`);
  if (layers[1]) host.querySelector(".key").after(note(told.join(" ")));
  host.append(latest);
}

async function showHistory(given) {
  const query = given.has("case") ? given : address(REPORT.first_history);
  const chooser = new Chooser("history", "history", query);
  const names = distinct(REPORT.histories.map((entry) => entry.case));
  const name = chooser.choose("case", "case", names.map((one) => [one, one]), { impl: "" });
  const entries = REPORT.histories.filter((entry) => entry.case === name);
  const machines = entries.map(({ env }) => [REPORT.envs[env].key, REPORT.envs[env].label]);
  const key = chooser.choose("env", "machine", machines, { with: "" });
  const others = machines.filter(([other]) => other !== key);
  const over = chooser.choose("with", "machine", [["", "No other machine"], ...others, ["all", "All machines"]]);
  const wanted = [key, ...others.map(([other]) => other).filter((other) => over === "all" || over === other)];
  const layers = await Promise.all(
    wanted.map(async (one) => {
      const place = machines.findIndex(([other]) => other === one);
      return [machines[place][1], await loadFile(entries[place].file)];
    }),
  );
  if (byId("history-case").value !== name) return; // Another was chosen while this one loaded.
  byId("history-about").textContent = ABOUT.get(name) ?? "";
  if (layers.some(([, history]) => !history)) {
    return replacePlot(byId("history-plot"), note("A file of this report is missing. Write it again."));
  }
  const { series } = layers[0][1];
  const present = new Set(series.map((one) => one.metric));
  const metrics = distinct([...METRIC_TITLES.keys(), ...present]).filter((one) => present.has(one));
  const metric = chooser.choose("metric", "metric", metrics.map((one) => [one, metricTitle(one)]));
  for (const impl of query.getAll("impl")) {
    if (!series.some((one) => one.impl === impl)) chooser.lacks("implementation", impl);
  }
  // So that a change to the key alone still says whose history it is.
  byId("history-plot").onclick = ({ target }) => target.closest(".key button") && remember("history", chooser.chosen);
  return drawHistory(layers, metric, query.getAll("impl"));
}
