// The URL's fragment holds the state of every view. Controls change it, and views follow it.
"use strict";

// By section, its keys. A link replaces those of its own section, and keeps the rest.
const GROUPS = {
  history: ["case", "env", "metric", "impl", "with"],
  operation: ["operation", "on", "lines", "mark"],
  cases: ["q", "machine", "implementation", "status", "sort", "rows"],
  compare: ["a", "b", "of", "within", "by"],
};
const watchers = [];

function address(fragment = location.hash) {
  const text = fragment.slice(1);
  return new URLSearchParams(!text || text.includes("=") ? text : { view: text });
}

// The id of the section or figure that an address is about.
function viewOf(query) {
  const named = Object.keys(GROUPS).find((view) => GROUPS[view].some((key) => query.has(key)));
  return query.get("view") ?? named;
}

function watch(keys, show) {
  watchers.push({ state: (query) => JSON.stringify(keys.map((key) => query.getAll(key))), show });
}

// Shows the views whose keys have changed.
async function render(everything = false) {
  for (const watcher of watchers) {
    const query = address();
    const state = watcher.state(query);
    if (state === watcher.shown && !everything) continue;
    watcher.shown = state;
    await watcher.show(query);
  }
}

// An empty value removes its key, and a list repeats it.
function store(view, values) {
  const query = address();
  for (const [key, value] of Object.entries({ ...values, view })) {
    query.delete(key);
    for (const one of [value].flat()) if (one !== "") query.append(key, one);
  }
  history.replaceState(history.state, "", `#${query}`);
}

function change(view, values) {
  store(view, values);
  return render();
}

// For a view that has drawn the change itself, and so keeps the keyboard's focus.
function remember(view, values) {
  store(view, values);
  for (const watcher of watchers) watcher.shown &&= watcher.state(address());
}

// Fills a section's selects from an address, and says what it names that is not there.
class Chooser {
  constructor(view, prefix, query) {
    Object.assign(this, { view, prefix, query, notice: byId(`${view}-notice`), chosen: {} });
    this.notice.textContent = "";
  }

  // Without a choice it takes the first option. `resets` is what a new choice makes void.
  choose(key, what, options, resets = {}) {
    const wanted = this.query.get(key);
    const [value, text] = options.find(([one]) => one === wanted) ?? options[0] ?? ["", ""];
    if (wanted !== null && wanted !== value) this.lacks(what, wanted, text);
    const select = byId(`${this.prefix}-${key}`);
    setOptions(select, options, value);
    // The defaults that are on show are kept too, so that the address means the same tomorrow.
    select.onchange = () => change(this.view, { ...this.chosen, ...resets, [key]: select.value });
    return (this.chosen[key] = value);
  }

  lacks(what, wanted, instead) {
    // A machine's key is a hash, which means nothing to a reader.
    const name = what === "machine" ? [...REPORT.envs, ...REPORT.sides].find(({ key }) => key === wanted)?.label : wanted;
    this.notice.append(
      name ? `The ${what} "${name}" has no results for this view. ` : `The address names a ${what} that is not in this report. `,
    );
    if (instead) this.notice.append(`This shows ${instead} instead. `);
  }
}

// Each entry of the browser's history keeps its place, since a plot that is drawn late would
// spoil the browser's own guess.
function keepPlace() {
  history.replaceState({ top: scrollY }, "");
}

async function arrive() {
  const place = history.state;
  await render();
  if (place) return scrollTo(0, place.top);
  const target = byId(viewOf(address()));
  if (!target) return;
  target.scrollIntoView();
  const heading = target.querySelector("h2, h4") ?? target;
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
}

function followLinks() {
  history.scrollRestoration = "manual";
  addEventListener("popstate", arrive);
  addEventListener("scrollend", keepPlace);
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (event.target.closest("a")) keepPlace();
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const [wanted, query] = [address(link.hash), address()];
    if (!wanted.has("view")) GROUPS[viewOf(wanted)].forEach((key) => query.delete(key));
    for (const [key, value] of wanted) query.set(key, value);
    query.set("view", viewOf(wanted));
    history.pushState(null, "", `#${query}`);
    arrive();
  });
}
