// Polls the handler and fills in the page. Keys and labels only ever become
// text nodes.

// A static import would resolve against the folder, and the panel may be at /locks.
const { barChart, count, duration, linearAxis, lineChart, logAxis, percent } = await import(new URL("?get=charts.js", import.meta.url));

const $ = (id) => document.getElementById(id);
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

const state = { paused: false, stats: null, processError: null, storeError: null, listedPrefix: null };

function showStatus() {
  const [text, tone, alert] =
    state.processError ? ["Process unreachable", "red", `The process does not answer, so the figures below are old. ${state.processError}`]
    : state.storeError ? ["Store unavailable", "red", `The store cannot be read, so holders and waiters are unknown. ${state.storeError}`]
    : state.paused ? ["Paused", "grey"]
    : state.listedPrefix === null ? ["Reading the store", "grey"]
    : ["Live", "green"];
  $("status").className = `pill ${tone}`;
  // Rewriting the same text would make a screen reader repeat it.
  if ($("status").textContent !== text) $("status").textContent = text;
  if ($("alert").textContent !== (alert ?? "")) $("alert").textContent = alert ?? "";
  $("alert").hidden = !alert;
  $("process").classList.toggle("stale", Boolean(state.processError));
}

const calls = (period) => period.acquired + period.busy + period.unavailable + period.other;

function showQuantiles(id, quantiles) {
  $(id).textContent = quantiles ? duration(quantiles.p50) : "–";
  $(`${id}-note`).textContent = quantiles ? `median · 99% within ${duration(quantiles.p99)}` : "";
}

function showLegend(id, items) {
  $(id).replaceChildren(...items.map(([n, text, tone]) => element("span", tone, `${count(n)} ${text}`)));
}

function showStats() {
  if (!state.stats) return;
  const { holding, waiting, seconds, total, hold, holdBars } = state.stats;
  $("activity").textContent = `${count(holding)} holding · ${count(waiting)} waiting · charts cover the last ${duration(Math.max(1, seconds.length))}`;

  $("success").textContent = calls(total) ? percent(total.acquired / calls(total)) : "–";
  $("success-note").textContent = calls(total) ? `of ${plural(calls(total), "call")}` : "no calls";
  const rates = seconds.map((s) => (calls(s) ? s.acquired / calls(s) : null));
  lineChart($("success-chart"), [{ name: "acquired", tone: "green", values: rates }], linearAxis(1, percent));
  showLegend("outcomes", [
    [total.acquired, "acquired", "green"], [total.busy, "busy", "amber"],
    [total.unavailable, "unavailable", "red"], [total.other, "cancelled or invalid", "grey"],
  ].filter(([n], i) => n || i < 3));

  showQuantiles("wait", total.wait);
  lineChart($("wait-chart"), [
    { name: "99th percentile", tone: "amber", values: seconds.map((s) => s.wait?.p99 ?? null) },
    { name: "median", tone: "blue", values: seconds.map((s) => s.wait?.p50 ?? null) },
  ], logAxis(seconds.flatMap((s) => Object.values(s.wait ?? {})), duration));

  showQuantiles("hold", hold);
  barChart($("hold-chart"), holdBars);
  showLegend("losses", [[holdBars.reduce((n, bar) => n + bar.count, 0), "holds", "blue"], [total.lost, "lost", "red"]]);
}

function holderCells(holder) {
  if (!holder) return ["no one yet", "", "", ""].map((text) => element("td", "note", text));
  const label = element("td", "wraps", element("bdi", "", holder.holder));
  if (holder.broken) label.append(element("span", "pill red", "broken"));
  return [
    label,
    element("td", "", element("span", "token", holder.token)),
    element("td", "number", duration(holder.age)),
    element("td", "number", duration(holder.lease)),
  ];
}

function waiterLines(row) {
  const lines = row.waiters.map((waiter) => element("div", "",
    element("bdi", "", waiter.holder),
    element("span", "note", `${waiter.queued ? ` ×${count(waiter.queued + 1)}` : ""} for ${duration(waiter.age)}`)));
  const others = row.waiters.reduce((n, waiter) => n - 1 - waiter.queued, row.waiting);
  const inMemory = row.holders.reduce((n, holder) => n + holder.queued, 0);
  if (inMemory) lines.push(element("div", "note", `${count(inMemory)} in the holder's process`));
  if (others > inMemory) lines.push(element("div", "note", `and ${count(others - inMemory)} more`));
  return lines;
}

// A key has one table row for each holder shown.
function keyRows(row) {
  const first = row.holders[0];
  const key = element("td", "wraps", element("bdi", "key", row.key));
  if (first?.kind === "shared") key.append(element("span", "pill blue", plural(row.holding, "reader")));
  if (first?.kind === "counted") key.append(element("span", "pill blue", `${count(row.holding)} of ${count(first.limit)}`));
  const waiting = element("td", "number", row.waiting ? element("span", "pill amber", count(row.waiting)) : element("span", "note", "–"));
  const next = element("td", "wraps", ...waiterLines(row));

  const rows = (first ? row.holders : [null]).map((holder) => element("tr", "continued", ...holderCells(holder)));
  rows.at(-1).className = "";
  rows[0].prepend(key);
  rows[0].append(waiting, next);
  for (const cell of [key, waiting, next]) cell.rowSpan = rows.length;
  return rows;
}

function showListing(listing, prefix) {
  $("rows").replaceChildren(...listing.rows.flatMap(keyRows));
  $("totals").textContent = `${plural(listing.keys, "key")} · ${count(listing.holding)} holding · ${count(listing.waiting)} waiting${listing.done ? "" : " so far"}`;
  const read = `Read at ${new Date().toLocaleTimeString()}.`;
  $("footnote").textContent =
    !listing.done ? "Reading the store…"
    : listing.keys === 0 ? `${prefix ? "No key in use has this prefix." : "No lock is held."} ${read}`
    : listing.keys > listing.rows.length ? `The first ${listing.rows.length} keys, by waiters and then by age. Filter to see others. ${read}`
    : `Ordered by waiters and then by age. ${read}`;
}

function showNoListing(reason) {
  state.listedPrefix = null;
  $("rows").replaceChildren();
  $("totals").textContent = "unknown";
  $("footnote").textContent = reason;
}

async function get(query, signal) {
  const response = await fetch(`?${new URLSearchParams(query)}`, { signal });
  if (!response.ok) throw new Error(`${response.status}: ${(await response.text()).slice(0, 200)}`);
  return response;
}

async function* jsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

async function readStats(signal) {
  try {
    state.stats = await (await get({ get: "stats" }, AbortSignal.any([signal, AbortSignal.timeout(5000)]))).json();
    state.processError = null;
  } catch (error) {
    if (signal.aborted) return;
    state.processError = error.message;
  }
  showStats();
  showStatus();
}

async function readLocks(signal) {
  const prefix = $("prefix").value;
  try {
    for await (const listing of jsonLines(await get({ get: "locks", prefix }, signal))) {
      state.storeError = listing.error ?? null;
      if (listing.error) showNoListing("Holders and waiters are unknown until the store answers.");
      // A refresh keeps the last whole listing on show until the next is whole.
      else if (listing.done || state.listedPrefix !== prefix) showListing(listing, prefix);
      if (listing.done) state.listedPrefix = prefix;
      showStatus();
      if (listing.done || listing.error) return;
    }
    throw new Error("the reply was cut short");
  } catch (error) {
    if (!signal.aborted) showNoListing(`The locks could not be listed: ${error.message}`);
  }
}

// Returns a function that starts calling read afresh, with rest(its duration)
// between calls. Nothing is read while the page is paused or out of sight.
function poller(read, rest) {
  let controller;
  return async (once = false) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    while (!signal.aborted && (once || !(state.paused || document.hidden))) {
      once = false;
      const began = performance.now();
      await read(signal);
      await new Promise((wake) => setTimeout(wake, rest(performance.now() - began)));
    }
  };
}

const pollStats = poller(readStats, () => 1000);
// A page keeps a large store scanning for at most a fifth of the time.
const pollLocks = poller(readLocks, (took) => (state.storeError ? 1000 : Math.max(1000, 4 * took)));

function pollAll(once) {
  pollStats(once);
  pollLocks(once);
}

let typing;
$("prefix").value = new URLSearchParams(location.search).get("prefix") ?? "";
$("prefix").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    const prefix = $("prefix").value;
    history.replaceState(null, "", prefix ? `?${new URLSearchParams({ prefix })}` : "?");
    state.listedPrefix = null;
    pollLocks(true);
  }, 150);
});
$("pause").addEventListener("click", () => {
  state.paused = !state.paused;
  $("pause").textContent = state.paused ? "Resume" : "Pause";
  showStatus();
  pollAll(false);
});
document.addEventListener("visibilitychange", () => pollAll(false));
addEventListener("resize", showStats);
pollAll(true);
