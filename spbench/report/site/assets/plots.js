// Drawing with Plotly, and the plots of the latest results.
"use strict";

const AXIS = { gridcolor: "#eceff3", linecolor: "#c3cad4", zeroline: false, automargin: true };

const axisTitle = (text) => ({ text, standoff: 8, font: { size: 12 } });
const extent = (values) =>
  values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);

// Round values for a logarithmic axis: decades, with 2 and 5 between them where there is room.
function logTicks(low, high) {
  const decades = Math.log10(high) - Math.log10(low);
  const ticks = [];
  const stride = Math.ceil(decades / 8) || 1;
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high) + 1; power += stride) {
    ticks.push(...(decades < 2.3 ? [1, 2, 5] : [1]).map((first) => first * 10 ** power));
  }
  return ticks;
}

// An axis for these values, and what to divide them by. Only a wide range is logarithmic.
function valueAxis(title, unit, values) {
  const [low, high] = extent(values);
  const log = low > 0 && high / low > 5;
  const [name, size] = scaleFor(log ? Math.sqrt(low * high) : Math.max(high, -low), unit);
  const notes = [name, log && "log scale"].filter(Boolean).join(", ");
  const text = plotText(notes ? `${title} (${notes})` : title);
  const axis = { ...AXIS, title: axisTitle(text), type: log ? "log" : "linear" };
  if (log) {
    axis.tickvals = logTicks(low / size, high / size);
    axis.ticktext = axis.tickvals.map(plain);
  }
  return [axis, size];
}

function trace(impl, x, y, labels) {
  const [color, symbol] = LOOKS.get(impl);
  return {
    name: plotText(impl),
    x,
    y,
    hovertext: labels.map((lines) => lines.map(plotText).join("<br>")),
    hoverinfo: "text",
    mode: "lines+markers",
    line: { color, width: 1.75 },
    marker: { color, symbol, size: 8 },
  };
}

function upright(x, color) {
  const line = { color, width: 1.5, dash: "dash" };
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line, layer: "below" };
}

// `plot(shown)` gives the traces and layout for a set of implementations, so that the axes suit
// what is left. The key is HTML, which wraps on a narrow page where Plotly's would cover the plot.
function draw(host, impls, plot, shown = new Set(impls)) {
  const canvas = element("div", { className: "canvas" });
  const buttons = impls.map((impl) => element("button", { title: "Show or hide" }, chip(impl)));
  replacePlot(host, element("div", { className: "key" }, ...buttons), canvas);

  function redraw() {
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", shown.has(impls[i])));
    const [traces, layout] = plot(shown);
    const shared = {
      showlegend: false,
      hovermode: "closest",
      // On a touch screen a drag should scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      margin: { l: 52, r: 14, t: 20, b: 44 },
      font: { family: getComputedStyle(host).fontFamily, size: 12, color: "#3d4756" },
    };
    const config = { displayModeBar: false, responsive: true };
    return Plotly.react(canvas, traces, { ...shared, ...layout }, config);
  }

  impls.forEach((impl, i) => {
    buttons[i].onclick = () => {
      if (!shown.delete(impl)) shown.add(impl);
      if (!shown.size) shown = new Set(impls);
      redraw();
    };
  });
  return redraw();
}

function replacePlot(host, ...children) {
  host.querySelectorAll(".canvas").forEach((canvas) => Plotly.purge(canvas));
  host.replaceChildren(...children);
}

function figurePlot(figure, shown) {
  const lines = figure.lines.filter(({ impl }) => shown.has(impl));
  const density = figure.x === "density";
  const place = (x) => (density ? 100 * x : x);
  const [yaxis, size] = valueAxis(figure.y, figure.unit, lines.flatMap((line) => line.y));
  const traces = lines.map(({ impl, x, y, points, intervals }) => {
    const labels = y.map((value, i) => [
      `${impl}: ${quantity(value, figure.unit)}`,
      density ? `Density ${plain(place(x[i]))}%` : `Devices: ${x[i]}`,
      describeRun(points[i]),
    ]);
    const gaps = (end) => y.map((value, i) => Math.abs((intervals[i]?.[end] ?? value) - value) / size);
    const error_y = { array: gaps(1), arrayminus: gaps(0), color: LOOKS.get(impl)[0], width: 0 };
    return { ...trace(impl, x.map(place), y.map((value) => value / size), labels), error_y };
  });
  const xs = traces.flatMap((one) => one.x);
  const tickvals = density ? logTicks(...extent(xs)) : [...new Set(xs)];
  const text = density ? "Density (% of entries stored, log scale)" : "Devices";
  const xaxis = { ...AXIS, type: "log", title: axisTitle(text), tickvals, ticktext: tickvals.map(plain) };
  const shapes = figure.crossing ? [upright(place(figure.crossing), "#5b6676")] : [];
  return [traces, { xaxis, yaxis, shapes }];
}

async function drawFigures() {
  for (const host of document.querySelectorAll(".plot[data-kind]")) {
    const { env, kind, index } = host.dataset;
    const figure = REPORT.envs[env][kind][index];
    await draw(host, figure.lines.map(({ impl }) => impl), (shown) => figurePlot(figure, shown));
    await new Promise((resume) => setTimeout(resume)); // Lets the page scroll between plots.
  }
}
