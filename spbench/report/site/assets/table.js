// The table of cases: sorted, filtered, and shown a page at a time.
"use strict";

const PAGE_ROWS = 25;
// From a row, its value and text in each filter.
const FILTERS = {
  machine: ({ env }) => [REPORT.envs[env].key, REPORT.envs[env].label],
  implementation: ({ impl }) => [impl, impl],
  status: ({ status }) => [status, status],
};
const NOISY = 0.1;
const collator = new Intl.Collator("en", { numeric: true });

function noiseCell({ noise }) {
  const text = `±${(100 * noise).toFixed(1)}%`;
  return noise > NOISY ? tag(text, "warn") : text;
}

// A figure with its 95% interval, if one was stored.
function withReach(text, row, key) {
  const [low, high] = row.intervals[key] ?? [];
  if (!high) return text;
  const tie = key !== "time" && low <= 1 && 1 <= high;
  const share = (high - low) / 2 / row[key];
  const spelt = (end) => (key === "time" ? quantity(end, "seconds") : `${digits(end)}×`);
  const words = share < 0.5 ? `±${(100 * share).toFixed(0)}%` : `(${spelt(low)} to ${spelt(high)})`;
  const reach = element("small", { className: "reach" }, ` ${words}`);
  return element("span", {}, tie ? "tie" : text, reach);
}

function moveCell({ move }) {
  const size = move.stands_out ? tag(move.change, "warn") : move.change;
  return element("span", { title: `Since ${describeRun(move.since)}` }, size, element("small", {}, ` ${move.detail}`));
}

function runCell({ point, env, removed }) {
  const { date, dirty } = REPORT.points[point];
  const cell = element("span", { title: describeRun(point) }, date);
  if (dirty) cell.append(" ", tag("dirty", "warn"));
  if (removed) cell.append(" ", tag("removed since", "warn"));
  if (REPORT.envs.length > 1) cell.append(element("small", {}, REPORT.envs[env].label));
  return cell;
}

function caseCell(row) {
  const parts = row.case.split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]);
  const href = `#${new URLSearchParams({ case: row.case, env: REPORT.envs[row.env].key })}`;
  const about = element("small", {}, ABOUT.get(row.case) ?? "");
  return element("span", {}, element("a", { href }, ...parts), about);
}

function faultCell({ status, reason }, colSpan) {
  const kind = { wrong: "bad", failed: "bad", unsupported: "warn" }[status] ?? "";
  const why = element("small", {}, ` ${reason}`);
  return element("td", { className: "text", colSpan }, tag(status, kind), why);
}

// The columns that have something to show. `key` is the row's field, which also sorts.
function tableColumns() {
  const figure = (key, title, show) => ({ key, title, show, className: "number" });
  const measure = (key, title, unit) => figure(key, title, (row) => quantity(row[key], unit));
  const speedup = (key, title) => figure(key, title, (row) => withReach(`${digits(row[key])}×`, row, key));
  const columns = [
    { key: "case", title: "Case", show: caseCell, className: "text" },
    { key: "impl", title: "Implementation", show: (row) => chip(row.impl), className: "text" },
    figure("time", "Time", (row) => withReach(quantity(row.time, "seconds"), row, "time")),
    figure("moved", "Since last run", moveCell),
    figure("noise", "Noise", noiseCell),
    ...Object.entries(REPORT.baselines).map(([key, heading]) => speedup(key, `vs ${heading}`)),
    measure("peak_bytes", "Peak", "bytes"),
    measure("temp_bytes", "Temp", "bytes"),
    measure("compile", "Compile", "seconds"),
    measure("trace", "Trace", "seconds"),
    measure("import", "Import", "seconds"),
    measure("prepare", "Prepare", "seconds"),
    figure("compilations", "Compiles per call", (row) => String(row.compilations)),
    figure("colours", "Colours", (row) => String(row.colours)),
    figure("value", "Value", (row) => quantity(row.value, row.unit)),
    { key: "point", title: "Measured", show: runCell, className: "text" },
  ];
  // Time stays, as the place for a status.
  const used = ({ key }) => key === "time" || REPORT.rows.some((row) => row[key] != null);
  return columns.filter(used);
}

function tableRow(row, columns) {
  const figures = columns.filter(({ className }) => className === "number");
  const cells = columns.flatMap((column) => {
    const { key, show, className } = column;
    if (row.status !== "ok" && figures.includes(column)) {
      return key === "time" ? [faultCell(row, figures.length)] : [];
    }
    return [element("td", { className }, row[key] == null ? "" : show(row))];
  });
  return element("tr", {}, ...cells);
}

function filteredRows(query, chosen) {
  const words = (query.get("q") ?? "").toLowerCase().split(/\s+/);
  return REPORT.rows.filter((row) => {
    const text = `${row.case} ${ABOUT.get(row.case) ?? ""} ${row.impl} ${REPORT.envs[row.env].label}`.toLowerCase();
    return (
      words.every((word) => text.includes(word)) &&
      chosen.every(([key, value]) => value === "" || FILTERS[key](row)[0] === value)
    );
  });
}

// Rows without the figure go last, whichever way the column is sorted.
function rowOrder(key, sign) {
  return ({ [key]: a }, { [key]: b }) => {
    if (a == null || b == null) return (a == null) - (b == null);
    return sign * (typeof a === "string" ? collator.compare(a, b) : a - b);
  };
}

function startTable() {
  const table = byId("case-table");
  const columns = tableColumns();
  const filters = Object.entries(FILTERS).map(([key, optionOf]) => {
    return [key, [["", "All"], ...new Map(REPORT.rows.map(optionOf))]];
  });
  const headings = columns.map(({ key, title, className }) => {
    const heading = element("th", { className, scope: "col" }, element("button", {}, title));
    heading.onclick = () => change("cases", { sort: address().get("sort") === key ? `-${key}` : key });
    return heading;
  });
  table.tHead.append(element("tr", {}, ...headings));
  const box = table.parentElement;
  const fit = () => box.classList.toggle("too-wide", table.offsetWidth > box.offsetWidth);
  addEventListener("resize", fit);
  byId("filter").oninput = ({ target }) => change("cases", { q: target.value, rows: "" });

  watch(GROUPS.cases, (query) => {
    const chooser = new Chooser("cases", "filter", query);
    const chosen = filters.map(([key, options]) => [key, chooser.choose(key, key, options, { rows: "" })]);
    if (byId("filter").value !== (query.get("q") ?? "")) byId("filter").value = query.get("q") ?? "";
    const rows = filteredRows(query, chosen);
    const [, minus, sorted] = (query.get("sort") ?? "").match(/^(-?)(.*)/);
    columns.forEach(({ key }, i) => {
      headings[i].ariaSort = key !== sorted ? null : minus ? "descending" : "ascending";
      if (key === sorted) rows.sort(rowOrder(key, minus ? -1 : 1));
    });
    const shown = rows.slice(0, Math.max(Number(query.get("rows")) || 0, PAGE_ROWS));
    table.tBodies[0].replaceChildren(...shown.map((row) => tableRow(row, columns)));
    fit();
    byId("case-count").textContent = rows.length
      ? `Showing ${shown.length} of ${rows.length}.`
      : "No row matches.";
    byId("more").hidden = shown.length === rows.length;
    byId("more").onclick = async () => {
      await change("cases", { rows: 4 * shown.length });
      table.tBodies[0].rows[shown.length].querySelector("a").focus();
    };
  });
}
