// One case's history, chosen by the URL's fragment and loaded when it is asked for.
"use strict";

const METRIC_TITLES = new Map([
  ["time", "Time per call"],
  ["peak_bytes", "Peak memory"],
  ["temp_bytes", "Temporary buffers"],
  ["compile", "Compile time"],
  ["prepare", "Prepare time"],
  ["value", "Value"],
]);
const metricTitle = (metric) => METRIC_TITLES.get(metric) ?? metric;
const histories = new Map();
let wantedHistory = null;

// Each history file calls this. A page on file:// may add a script, but may not fetch.
function receiveHistory(file, history) {
  histories.set(file, history);
}

function loadHistory(file) {
  return new Promise((resolve) => {
    if (histories.has(file)) return resolve(histories.get(file));
    const script = element("script", { src: `${REPORT.folder}/${file}?${REPORT.stamp}` });
    script.onload = script.onerror = () => resolve(histories.get(file));
    document.head.append(script);
  });
}

// A line through the runs of committed code, and hollow markers for the others.
function seriesTraces(series, size, places) {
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
        `${series.impl}: ${quantity(series.values[i] ?? 0, series.unit)}`,
        describeRun(series.points[i]),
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
  const title = axisTitle("Runs, in the order of their commits");
  const margin = 0.5 + points.length / 100;
  const range = [-margin, points.length - 1 + margin];
  return { ...AXIS, title, tickvals, ticktext, range, tickangle: 0, showgrid: false };
}

function stepItem({ impl, change, detail, point, open }, number) {
  const size = element("b", { className: open ? "change open" : "change" }, change);
  const more = element("small", {}, ` ${detail} · ${describeRun(point)}`);
  return element("li", {}, tag(number, ""), size, element("span", {}, chip(impl), more));
}

// Draws every implementation, or at first only the one that a finding names.
function drawHistory(history, metric, only) {
  const host = byId("history-plot");
  const series = history.series.filter((one) => one.metric === metric);
  const steps = history.steps.filter((step) => step.metric === metric);
  // Steps at one run share a number, which ties the list to the plot.
  const marked = [...new Set(steps.map((step) => step.point))];
  const number = (point) => String(marked.indexOf(point) + 1);
  byId("history-steps").replaceChildren(...steps.map((step) => stepItem(step, number(step.point))));

  const measured = series.filter((one) => one.values.some((value) => value !== null));
  if (!measured.length) return tell("No run has a value for this. The table of cases says why.");
  const points = [...new Set(series.flatMap((one) => one.points))].sort((a, b) => a - b);
  const places = new Map(points.map((point, place) => [point, place]));
  // A step lies between the last good run and the first bad one.
  const before = (point) => places.get(point) - 0.5;
  const above = { y: 1, yref: "paper", yanchor: "bottom", showarrow: false };

  function plot(shown) {
    const lines = measured.filter(({ impl }) => shown.has(impl));
    const own = steps.filter(({ impl }) => shown.has(impl));
    const values = lines.flatMap((one) => one.values).filter((value) => value !== null);
    const [yaxis, size] = valueAxis(metricTitle(metric), lines.at(-1).unit, values);
    const layout = {
      xaxis: runAxis(points, host.clientWidth),
      yaxis,
      shapes: own.map((step) => upright(before(step.point), LOOKS.get(step.impl)[0])),
      annotations: marked
        .filter((point) => own.some((step) => step.point === point))
        .map((point) => ({ ...above, x: before(point), text: number(point) })),
    };
    return [lines.flatMap((one) => seriesTraces(one, size, places)), layout];
  }

  const impls = [...new Set(measured.map(({ impl }) => impl))];
  return draw(host, impls, plot, new Set(impls.includes(only) ? [only] : impls));
}

function tell(message) {
  replacePlot(byId("history-plot"), element("p", { className: "note" }, message));
}

async function showHistory(fragment) {
  wantedHistory = fragment;
  const query = new URLSearchParams(fragment.slice(1));
  const name = query.get("case");
  const files = REPORT.histories.filter((entry) => entry.case === name);
  const entry = files.find(({ env }) => REPORT.envs[env].key === query.get("env")) ?? files[0];
  const history = entry && (await loadHistory(entry.file));
  if (wantedHistory !== fragment) return; // Another was chosen while this one loaded.
  byId("history-case").value = name;
  const machines = files.map(({ env }) => [env, REPORT.envs[env].label]);
  setOptions(byId("history-env"), machines, entry?.env);
  if (!history) {
    byId("history-steps").replaceChildren();
    return tell(`This report has no history of ${name}.`);
  }
  const present = new Set(history.series.map((one) => one.metric));
  const metrics = [...new Set([...METRIC_TITLES.keys(), ...present])].filter((m) => present.has(m));
  const metric = present.has(query.get("metric")) ? query.get("metric") : metrics[0];
  setOptions(byId("history-metric"), metrics.map((m) => [m, metricTitle(m)]), metric);
  return drawHistory(history, metric, query.get("impl"));
}

function followFragment() {
  if (!new URLSearchParams(location.hash.slice(1)).has("case")) return null;
  byId("history").scrollIntoView();
  return showHistory(location.hash);
}

function startHistory() {
  const names = [...new Set(REPORT.histories.map((entry) => entry.case))];
  setOptions(byId("history-case"), names.map((name) => [name, name]));
  const selects = ["env", "case", "metric"].map((key) => byId(`history-${key}`));
  for (const select of selects) {
    select.onchange = () => {
      const [env, name, metric] = selects.map(({ value }) => value);
      location.hash = historyLink(Number(env), name, metric);
    };
  }
  addEventListener("hashchange", followFragment);
  // A link to the history that is shown already changes no fragment.
  addEventListener("click", ({ target }) => {
    if (target.hash && target.hash === location.hash) followFragment();
  });
  return followFragment() ?? showHistory(REPORT.first_history);
}
