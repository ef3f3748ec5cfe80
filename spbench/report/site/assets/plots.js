// Drawing with Plotly: axes, lines, the key, and the same values as a table.
"use strict";

const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const extent = (values) =>
  values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);

// As style.css mixes it.
function themed(colour) {
  const white = parseFloat(theme("paler")) / 100;
  const parts = colour.match(/\w\w/g).map((hex) => parseInt(hex, 16) * (1 - white) + 255 * white);
  return `rgb(${parts.map(Math.round)})`;
}

function axis(text, more = {}) {
  const title = { text: plotText(text), standoff: 8, font: { size: 12 } };
  const colours = { gridcolor: theme("grid"), linecolor: theme("edge") };
  return { title, ...colours, zeroline: false, tickangle: 0, automargin: true, ...more };
}

// Round values for a logarithmic axis, as many as suit its range, and any that were `measured`.
function logTicks(low, high, measured = []) {
  const decades = Math.log10(high / low);
  const round = [];
  if (decades < 0.8) {
    const least = (high - low) / 5 || high / 10;
    const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(least))).find((n) => n >= least);
    for (let n = Math.max(Math.floor(low / step), 1); n * step <= high + step; n++) round.push(n * step);
  } else {
    const stride = Math.ceil(decades / 8);
    for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high) + 1; power += stride) {
      round.push(...(decades < 2.3 ? [1, 2, 5] : [1]).map((first) => first * 10 ** power));
    }
  }
  const isClear = (tick) => measured.every((x) => Math.abs(Math.log10(tick / x)) > decades / 12);
  const tickvals = [...measured, ...round.filter(isClear)];
  return { tickvals, ticktext: tickvals.map((tick) => String(Number(tick.toPrecision(6)))), meta: measured };
}

// An axis for these values, and what to divide them by. Only a wide range is logarithmic.
function valueAxis(title, unit, values) {
  const [low, high] = extent(values);
  const log = low > 0 && high / low > 5;
  const [name, size] = scaleFor(log ? Math.sqrt(low * high) : Math.max(high, -low), unit);
  const notes = [name, log && "log scale"].filter(Boolean).join(", ");
  const scale = log ? { type: "log", ...logTicks(low / size, high / size) } : { type: "linear" };
  return [axis(notes ? `${title} (${notes})` : title, scale), size];
}

// Always logarithmic, and always showing 1.
function ratioAxis(title, ratios, more) {
  const [low, high] = extent([...ratios, 0.9, 1.1]);
  const range = [Math.log10(low / 1.1), Math.log10(high * 1.1)];
  const { tickvals, ticktext } = logTicks(low, high);
  const keep = (_, i) => tickvals.length < 7 || i % 2 === tickvals.indexOf(1) % 2;
  return axis(title, { type: "log", range, tickvals: tickvals.filter(keep), ticktext: ticktext.filter(keep), ...more });
}

// `labels` has some lines of text for each point.
function trace(name, x, y, labels, [colour, symbol] = LOOKS.get(name)) {
  const color = themed(colour);
  return {
    name: plotText(name),
    x,
    y,
    customdata: labels,
    hovertext: labels.map((lines) => lines.map(plotText).join("<br>")),
    hoverinfo: "text",
    mode: "lines+markers",
    line: { color, width: 1.75 },
    marker: { color, symbol, size: 8 },
  };
}

function errorBars(values, intervals, size, color) {
  const gaps = (end) => values.map((value, i) => Math.abs((intervals[i]?.[end] ?? value) - value) / size);
  return { array: gaps(1), arrayminus: gaps(0), color, width: 0 };
}

function upright(x, color, dash = "dash") {
  const line = { color, width: 1.5, dash };
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line, layer: "below" };
}

const above = (x, text) => ({ x, text: plotText(text), y: 1, yref: "paper", yanchor: "bottom", showarrow: false });

// An axis with a row for each name, from the top down. A name may take `width` pixels.
function rowAxis(names, width) {
  const room = Math.max(16, Math.floor(width / 7));
  const short = (name) => plotText(name.length > room ? `…${name.slice(1 - room)}` : name);
  const range = [names.length - 0.5, -0.5];
  return axis("", { tickvals: [...names.keys()], ticktext: names.map(short), range, fixedrange: true });
}

// Plotly keeps given ticks as they are, so a zoomed axis gets new ones.
function retick(canvas, changed) {
  if (!Object.keys(changed).some((key) => key.includes("range"))) return;
  const update = {};
  for (const name of ["xaxis", "yaxis"]) {
    const { type, range, meta } = canvas.layout[name];
    if (type !== "log" || !meta) continue;
    const { tickvals, ticktext } = logTicks(10 ** range[0], 10 ** range[1], meta);
    Object.assign(update, { [`${name}.tickvals`]: tickvals, [`${name}.ticktext`]: ticktext });
  }
  Plotly.relayout(canvas, update);
}

// Plotly draws every label that it is given, so on a narrow plot those that collide are hidden.
function hideCollisions(canvas) {
  for (const kind of [".xtick text, .x2tick text", ".ytick text, .y2tick text", ".annotation-text"]) {
    const kept = [];
    for (const label of canvas.querySelectorAll(kind)) {
      const box = label.getBoundingClientRect();
      const meets = (other) =>
        box.left < other.right + 3 && other.left < box.right + 3 && box.top < other.bottom && other.top < box.bottom;
      const collides = kept.some(meets);
      label.style.visibility = collides ? "hidden" : "";
      if (!collides) kept.push(box);
    }
  }
}

// What a mouse would show, for a keyboard or a screen reader. It is filled when it is opened.
function valuesOf(canvas) {
  const body = element("tbody");
  const values = element("details", { className: "values" }, element("summary", {}, "Values"));
  values.append(element("table", {}, body));
  values.ontoggle = () => {
    const rows = values.open ? canvas.data.flatMap((one) => one.customdata) : [];
    body.replaceChildren(...rows.map((row) => element("tr", {}, ...row.map((text) => element("td", {}, text)))));
  };
  return values;
}

// `plot(shown)` gives the traces and layout for a set of implementations, so that the axes suit
// what is left. The address keeps that set under `key`, for the section or figure `view`.
async function draw(host, impls, plot, view, key, wanted = []) {
  const canvas = element("div", { className: "canvas", role: "img", ariaLabel: "A plot. Its values follow." });
  const values = valuesOf(canvas);
  // The key is HTML, which wraps on a narrow page where Plotly's would cover the plot.
  const buttons = impls.map((impl) => element("button", {}, chip(impl)));
  replacePlot(host, element("div", { className: "key" }, ...buttons), canvas, values);
  const some = (names) => new Set(names.length ? names : impls);
  let shown = some(impls.filter((impl) => wanted.includes(impl)));

  async function redraw() {
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", shown.has(impls[i])));
    const [traces, { height = 300, ...layout }] = plot(shown);
    canvas.style.height = `${height}px`;
    const shared = {
      showlegend: false,
      hovermode: "closest",
      // On a touch screen a drag should scroll the page.
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
      margin: { l: 52, r: 14, t: 20, b: 44 },
      font: { family: getComputedStyle(host).fontFamily, size: 12, color: theme("ink") },
      paper_bgcolor: theme("card"),
      plot_bgcolor: theme("card"),
    };
    await Plotly.react(canvas, traces, { ...shared, ...layout }, { displayModeBar: false, responsive: true });
    hideCollisions(canvas);
    values.ontoggle();
  }

  impls.forEach((impl, i) => {
    buttons[i].onclick = () => {
      shown = some(impls.filter((other) => shown.has(other) !== (other === impl)));
      remember(view, { [key]: [...shown] });
      redraw();
    };
  });
  await redraw();
  canvas.on?.("plotly_afterplot", () => hideCollisions(canvas));
  canvas.on?.("plotly_relayout", (changed) => retick(canvas, changed));
}

function replacePlot(host, ...children) {
  host.querySelectorAll(".canvas").forEach((canvas) => Plotly.purge(canvas));
  host.replaceChildren(...children);
}
