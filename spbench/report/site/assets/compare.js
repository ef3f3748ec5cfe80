// Two machines, or two JAX releases, case by case with their ratio.
"use strict";

const SIDE_LOOKS = [["#0072b2", "circle"], ["#d55e00", "diamond"]];
const RATIO_LOOK = ["#555555", "square"];
const MOST_PLOTTED = 60;
const MOST_LEFT_OUT = 12; // More are folded away.
const UNITS = new Map([["time", "seconds"], ["peak_bytes", "bytes"]]);

const rowsOf = (columns) =>
  columns.case.map((_, i) => Object.fromEntries(Object.entries(columns).map(([name, all]) => [name, all[i]])));
const operationOf = (name) => (name.includes("::") ? name.split("[")[0] : name.split("(")[0].split("/").slice(0, 2).join("/"));

// The rows that both sides have, for the same version of a case.
function paired(first, second) {
  const identity = (row) => JSON.stringify([row.case, row.impl, row.metric, row.case_version]);
  const others = new Map(rowsOf(second).map((row) => [identity(row), row]));
  const pairs = rowsOf(first).map((row) => [row, others.get(identity(row))]);
  return pairs.filter(([, other]) => other).sort(([a], [b]) => collator.compare(a.case, b.case));
}

// Why each case of either side is not among `pairs`: from a reason to its cases.
function leftOut(sides, pairs, impl, metric, within) {
  const compared = new Set(pairs.map(([row]) => row.case));
  const own = sides.map(({ figures, faults }) => Map.groupBy([...rowsOf(figures), ...faults], (row) => row.case));
  const names = distinct(own.flatMap((side) => [...side.keys()])).sort(collator.compare);

  function why(name) {
    const rows = own.map((side) => side.get(name)?.filter((row) => row.impl === impl));
    const lacks = rows.map((found) => {
      if (!found) return "the case was not run";
      if (found.some((row) => row.metric === metric)) return "";
      const fault = found.find((row) => row.status);
      if (fault) return `${impl} has the status ${fault.status} (${fault.reason})`;
      return found.length ? `${metricTitle(metric).toLowerCase()} has no value above zero` : `${impl} was not run`;
    });
    if (lacks[0] && lacks[0] === lacks[1]) return `On both, ${lacks[0]}`;
    if (lacks.some(Boolean)) return lacks.flatMap((lack, side) => (lack ? [`On ${"AB"[side]}, ${lack}`] : [])).join(". ");
    const inputs = rows.map((found) => found.find((row) => row.metric === metric).case_version.split(".")[0]);
    return inputs[0] === inputs[1] ? "The benchmark's code differs between A and B" : "The case's input or definition differs between A and B";
  }

  return Map.groupBy(names.filter((name) => !compared.has(name) && (!within || operationOf(name) === within)), why);
}

function showLeftOut(reasons) {
  const count = [...reasons.values()].flat().length;
  const items = [...reasons].map(([why, names]) => element("li", {}, `${why}: `, element("small", {}, names.join(", "))));
  const summary = element("summary", {}, count === 1 ? "1 case is left out" : `${count} cases are left out`);
  const details = element("details", { open: count <= MOST_LEFT_OUT }, summary, element("ul", {}, ...items));
  byId("compare-left-out").replaceChildren(count ? details : "");
}

function comparisonPlot(pairs, metric, host) {
  const unit = UNITS.get(metric);
  const rows = [...pairs.keys()];
  const [xaxis, size] = valueAxis(metricTitle(metric), unit, pairs.flat().map((row) => row.value));
  const traces = ["A", "B"].map((name, side) => {
    const own = pairs.map((pair) => pair[side]);
    const values = own.map((row) => row.value);
    const labels = own.map((row) => [`${name}: ${quantity(row.value, unit)}`, row.case, describeRun(row.point)]);
    const one = trace(name, values.map((value) => value / size), rows.map((row) => row + 0.3 * side - 0.15), labels, SIDE_LOOKS[side]);
    const error_x = errorBars(values, own.map(({ low, high }) => [low, high]), size, one.line.color);
    return { ...one, mode: "markers", cliponaxis: false, error_x };
  });
  const ratios = pairs.map(([a, b]) => b.value / a.value);
  const labels = pairs.map(([a], i) => [`B over A: ${digits(ratios[i])}×`, a.case, ""]);
  traces.push({ ...trace("B over A", ratios, rows, labels, RATIO_LOOK), mode: "markers", cliponaxis: false, xaxis: "x2" });
  const layout = {
    xaxis: { ...xaxis, domain: [0, 0.62] },
    xaxis2: ratioAxis("B over A", ratios, { domain: [0.68, 1] }),
    yaxis: rowAxis(pairs.map(([a]) => a.case), 0.27 * host.clientWidth),
    shapes: [{ ...upright(1, theme("edge"), "solid"), xref: "x2" }],
    height: 90 + 26 * Math.max(pairs.length, 3),
  };
  if (host.clientWidth < 560) {
    // There is no room beside two plots, so each name goes above its row.
    const { ticktext } = rowAxis(pairs.map(([a]) => a.case), 0.9 * host.clientWidth);
    const inside = { ticktext, tickvals: rows.map((row) => row - 0.28), ticklabelposition: "inside top", ticklabeloverflow: "allow" };
    Object.assign(layout.yaxis, inside, { range: [rows.length - 0.5, -0.8] });
    Object.assign(layout, { height: 90 + 46 * rows.length, margin: { l: 8, r: 14, t: 8, b: 44 } });
  }
  return [traces, layout];
}

async function showComparison(query) {
  const host = byId("compare-plot");
  const chooser = new Chooser("compare", "compare", query);
  const options = (sides) => sides.map(({ key, label }) => [key, label]);
  const side = (key) => REPORT.sides.find((one) => one.key === key);
  const voided = { of: "", within: "", by: "" };
  const a = side(chooser.choose("a", "machine", options(REPORT.sides), { ...voided, b: "" }));
  // Another machine comes before an older release on the same one.
  const rest = REPORT.sides.filter((one) => one !== a).sort((x, y) => (x.env === a.env) - (y.env === a.env));
  const b = side(chooser.choose("b", "machine", options(rest), voided));
  const loaded = await Promise.all([loadFile(a.file), loadFile(b.file)]);
  if (!loaded.every(Boolean)) return replacePlot(host, note("A file of this report is missing. Write it again."));
  let pairs = paired(...loaded.map(({ figures }) => figures));

  // One that only one side has is offered too, so that the page can say so.
  const shared = pairs.map(([row]) => row.impl).sort((x, y) => (y === "prepared") - (x === "prepared"));
  const impls = distinct([...shared, ...loaded.flatMap(({ figures }) => figures.impl)]);
  const impl = chooser.choose("of", "implementation", impls.map((one) => [one, one]), { within: "" });
  pairs = pairs.filter(([row]) => row.impl === impl);
  const metrics = [...UNITS.keys()].filter((one) => pairs.some(([row]) => row.metric === one));
  const metric = chooser.choose("by", "metric", (metrics.length ? metrics : ["time"]).map((one) => [one, metricTitle(one)]));
  pairs = pairs.filter(([row]) => row.metric === metric);
  const operations = distinct(pairs.map(([row]) => operationOf(row.case)));
  const within = chooser.choose("within", "operation", [["", "All"], ...operations.map((one) => [one, one])]);
  pairs = pairs.filter(([row]) => !within || operationOf(row.case) === within);

  showLeftOut(leftOut(loaded, pairs, impl, metric, within));
  const summary = byId("compare-summary");
  if (!pairs.length) {
    summary.replaceChildren();
    return replacePlot(host, note("No case can be compared."));
  }
  const mean = Math.exp(pairs.reduce((sum, [x, y]) => sum + Math.log(y.value / x.value), 0) / pairs.length);
  const count = pairs.length === 1 ? "in 1 case" : `as a geometric mean over ${pairs.length} cases`;
  const takes = ` takes ${digits(mean)}× the ${metric === "time" ? "time" : "memory"} of `;
  summary.replaceChildren(chip("B", SIDE_LOOKS[1]), takes, chip("A", SIDE_LOOKS[0]), `, ${count}.`);
  if (pairs.length > MOST_PLOTTED) summary.append(` The plot has the first ${MOST_PLOTTED}; choose cases to see others.`);
  return draw(host, [], () => comparisonPlot(pairs.slice(0, MOST_PLOTTED), metric, host));
}
