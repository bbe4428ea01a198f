// Draws the node's page from /api/v1/status and /api/v1/events.
// Pods, processes, logs and operators choose much of this text, so it only ever goes into text nodes.

const REFRESH_MS = 2000, TIMEOUT_MS = 5000, TREND_SECONDS = 60, LAST_EVENTS = 8;
// What each vendor's devices are called, such as "GPU". The agent writes it into index.html.
const NOUNS = JSON.parse(document.getElementById("device-nouns").textContent);
const GIB = 2 ** 30, BYTES_IN_A_GIGABIT = 1e9 / 8;
// URLs are relative, so that a proxy may add a prefix. This drops a `user:password@`, which fetch refuses.
const BASE = location.origin + location.pathname;

const outOf = (value, limit, unit) => `${Math.round(value)}${limit ? ` / ${Math.round(limit)}` : ""} ${unit}`;
const COLUMNS = [
  { title: "Load", reading: "utilization_ratio", top: 1, text: (value) => `${Math.round(value * 100)}%` },
  { title: "Memory", reading: "memory_used_bytes", limit: "memory_total_bytes",
    text: (value, limit) => outOf(value / GIB, limit / GIB, "GiB") },
  { title: "Heat", reading: "temperature_celsius{sensor=gpu}", top: 100, text: (value) => `${Math.round(value)} °C` },
  { title: "Power", reading: "power_watts", limit: "power_limit_watts", text: (value, limit) => outOf(value, limit, "W") },
];

// As in a terminal: a control character, or one that turns the direction of text, shows as its code.
const printable = (text) => text.replace(/[\p{Cc}\p{Bidi_Control}]/gu,
  (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean).map((child) => (typeof child === "string" ? printable(child) : child)));
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// A part that has not changed is left alone, so that a serial number can be selected and copied.
function show(id, ...children) {
  const old = document.getElementById(id), fresh = filled(old.cloneNode(false), {}, children);
  if (!old.isEqualNode(fresh)) old.replaceChildren(...fresh.childNodes);
}

const badge = (state) => html("span", { class: `badge ${state}` }, state);
const banner = (state, text) => html("section", { class: state }, html("p", {}, text));
// A missing card's index may have gone to another card, so it goes by its PCI address.
const nameOf = (device) => `${NOUNS[device.vendor] ?? "Device"} ${device.gpu < 0 ? `(${device.pci})` : device.gpu}`;
const pods = (workloads) => [...new Set(workloads.map(({ namespace, pod }) => `${namespace}/${pod}`))].join(", ");
const clock = (time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? html("code", {}, part) : part));
const facts = (rows) =>
  html("dl", {}, ...rows.filter(([, value]) => value).map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));
const table = (titles, rows) => html("table", {},
  html("thead", {}, html("tr", {}, titles.map((title) => html("th", { scope: "col" }, title)))), html("tbody", {}, rows));
const signature = ({ by, why }) => `${by && `, by ${by}`}${why && `: ${why}`}`;
const since = (intervention) => `since ${clock(intervention.since * 1000)}${signature(intervention)}`;
const silencedMark = (notices, { subject }) =>
  notices.some((notice) => notice.silenced_severity && notice.subject === subject) && html("small", {}, "silenced");

// Draws [age, value] points. The line breaks where readings are missing.
function chart(points, top, title) {
  const gaps = points.slice(1).map(([age], at) => points[at][0] - age);
  const longestGap = Math.max(3, 2.5 * Math.min(...gaps)), runs = [];
  const highest = Math.max(top || 0, ...points.map(([, value]) => value)) || 1;
  points.forEach(([age, value], at) => {
    if (at === 0 || gaps[at - 1] > longestGap) runs.push([]);
    runs.at(-1).push([120 * (1 - age / TREND_SECONDS), 22 * (1 - value / highest)]);
  });
  const line = runs.map((run) => `M${run[0]}L${run.join(" ")}`).join("");
  const area = runs.map((run) => `M${run[0][0]},22L${run.join(" ")}V22Z`).join("");
  const about = { viewBox: "0 0 120 22", preserveAspectRatio: "none", role: "img", "aria-label": `${title}, last minute` };
  return svg("svg", about, svg("path", { class: "area", d: area }), svg("path", { d: line }));
}

function describeParts(device) {
  if (device.mig_devices.length) return `${device.mig_devices.length} MIG devices`;
  if (device.vdcus.length) return `${device.vdcus.length} vDCUs`;
  return "";
}

function deviceRow(device, notices) {
  const parts = describeParts(device);
  const cells = COLUMNS.map(({ title, reading, limit, top, text }) => {
    const value = device.readings[reading], most = device.readings[limit];
    return html("td", {}, value === undefined ? "–" : text(value, most), chart(device.trends[reading] ?? [], top ?? most, title));
  });
  return html("tr", {},
    html("th", { scope: "row", title: device.uuid }, nameOf(device), html("small", {}, device.model)),
    html("td", {}, badge(device.health), !device.up && html("small", {}, device.status),
      silencedMark(notices, device)),
    cells,
    html("td", {}, pods(device.workloads) || (!parts && "–"), parts && html("small", {}, parts)));
}

// Names what a fault is on.
function placeOf({ subject, component }, devices) {
  if (component?.name === "node") return "the node";
  if (component) return component.name || `${component.kind} ${component.id}`;
  const device = devices.find((candidate) => candidate.subject === subject);
  if (device) return nameOf(device);
  return subject === "node" ? "the node" : subject;
}

const namesOf = (subjects = [], devices) => subjects.map((subject) => placeOf({ subject }, devices)).join(", ");

function portRow(port, { devices, notices }) {
  const rate = port.rate_bytes_per_second;
  return html("tr", {},
    html("th", { scope: "row", title: port.pci }, port.name, html("small", {}, port.link_layer)),
    html("td", {}, port.health ? badge(port.health) : html("small", {}, "not judged"),
      silencedMark(notices, port)),
    html("td", {}, port.state ?? "–", rate !== null && html("small", {}, `${rate / BYTES_IN_A_GIGABIT} Gb/s`)),
    html("td", {}, namesOf(port.accelerators, devices) || "–"));
}

function ruleRow(rule, notices) {
  const isSilenced = notices.some((notice) => notice.silenced_severity && notice.reason === rule.reason);
  return html("tr", {},
    html("th", { scope: "row" }, rule.reason, html("small", {}, rule.kind)),
    html("td", {}, badge(isSilenced && rule.health === "healthy" ? "silenced" : rule.health), html("small", {}, rule.detail)));
}

function silenceItem(silence) {
  const what = `${silence.reason || "every fault"} on ${silence.name || "this node"}`;
  return html("li", {}, html("b", {}, what), `, until ${clock(silence.until * 1000)}`, signature(silence), html("small", {}, silence.uuid));
}

function incidentCard(incident, devices) {
  const { faults, drill, subject } = incident;
  const where = (fault) => placeOf(fault, devices);
  const device = devices.find((candidate) => candidate.subject === subject);
  const component = faults.find((fault) => fault.subject === subject)?.component;
  const cause = faults.find((fault) => fault.subject === subject && fault.reason === incident.reason);
  const serial = incident.serial || device?.serial;
  const failures = device?.record?.failures > 1 && `has failed ${device.record.failures} times`;
  const card = [device?.pci, serial && `serial ${serial}`, incident.uuid, failures].filter(Boolean).join(", ");
  const symptoms = faults.filter((fault) => fault !== cause);
  const rows = [...new Set(symptoms.map((fault) => fault.reason))].map((reason) => {
    const alike = symptoms.filter((fault) => fault.reason === reason);
    return html("li", {}, `${reason} on ${alike.map(where).join(", ")}: ${alike[0].summary}`);
  });
  const mates = namesOf(component?.accelerators, devices), state = incident.silenced_severity ? "silenced" : incident.severity;
  return html("section", { class: state },
    html("h2", {}, badge(state), ` ${incident.reason}${drill ? " (a drill)" : ""} on ${where({ subject, component })}: ${incident.summary}`),
    facts([
      ["Severity", incident.silenced_severity && `${incident.silenced_severity}, but only a notice during a silence or maintenance`],
      ["Action", !drill && incident.action],
      ["Next step", drill ? "Nothing: a drill ends by itself." : withCode(incident.way_out)],
      ["Since", clock(incident.since * 1000)],
      ["Card", card],
      ["Component", component && (component.slot || !component.name) && [component.kind, component.vendor, component.slot].filter(Boolean).join(", ")],
      ["Same switch", mates],
      ["Workloads", pods(faults.flatMap((fault) => fault.workloads))],
      ["Evidence", (cause ?? faults[0]).evidence],
      ["Symptoms", rows.length && html("ul", {}, rows)],
    ]));
}

const isAboutSettings = (problem) => problem.source === "settings";

function drawStatus(status) {
  const { devices, validation, ports, rules, silences, pause } = status;
  const drivers = [...new Set(devices.map((device) => device.driver).filter(Boolean))].join(", ");
  document.title = `${status.node}: ${status.health}${status.maintenance ? ", in maintenance" : ""}`;
  show("header", html("h1", {}, status.node), badge(status.health),
    html("p", {}, `gpuward ${status.version}${drivers && ` · driver ${drivers}`} · charts show the last minute`));
  show("banners",
    status.maintenance && banner("silenced", [html("b", {}, "In maintenance "), since(status.maintenance)]),
    status.paused && banner("unknown", `Paused${pause ? ` ${since(pause)}` : ""}: the agent has let go of the driver.`),
    status.problem_details.filter(isAboutSettings).map((problem) => banner("degraded", [html("b", {}, "Settings: "), problem.text])),
    !devices.length && !status.paused && banner("unknown", status.ready ? withCode("No device was found. `gpuward doctor` says why.") : "Looking for devices."));
  const notices = status.notices.map((notice) => ({ ...notice, faults: [notice] }));
  show("faults", [...status.incidents, ...notices].map((incident) => incidentCard(incident, devices)));
  const titles = ["Device", "Health", ...COLUMNS.map((column) => column.title), "Workload"];
  show("devices", devices.length && html("section", {}, table(titles, devices.map((device) => deviceRow(device, status.notices)))));
  show("ports", ports.length && html("section", {},
    table(["RDMA port", "Health", "State", "Same switch"], ports.map((port) => portRow(port, status)))));
  show("rules", rules.length && html("section", {}, table(["Rule", "Health"], rules.map((rule) => ruleRow(rule, status.notices)))));
  show("silences", silences.length && html("section", { class: "silenced" }, html("h2", {}, "Silences"), html("ul", {}, silences.map(silenceItem))));
  const problems = status.problem_details.filter((problem) => !isAboutSettings(problem) && problem.code !== "rule-unknown");
  const untested = namesOf(validation.untested, devices);
  show("notes", html("section", {}, facts([
    ["Pool", status.pool],
    ["Quarantine", status.quarantine_summary?.replace(/^quarantine /, "") ?? "none: the agent is not in touch with a cluster"],
    ["Validation", validation.check ? `${validation.state}: ${validation.check}: ${validation.detail}` : validation.state],
    ["Way out", validation.way_out && withCode(validation.way_out)],
    ["Untested", untested && `${untested}: a new validation command runs on each once it is idle`],
    ...problems.map((problem) => ["Agent", problem.text]),
    ...[...new Set(devices.flatMap((device) => device.notes))].map((note) => ["Note", note]),
  ])));
}

async function fetchJson(path) {
  const response = await fetch(new URL(path, BASE), { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

let events = [], answeredAt = null;

async function refresh() {
  const news = await fetchJson(`api/v1/events?after=${encodeURIComponent(events.at(-1)?.id ?? "")}`);
  drawStatus(await fetchJson("api/v1/status?trends=1"));
  events = [...new Map([...events, ...news.events].map((event) => [event.id, event])).values()].slice(-LAST_EVENTS);
  show("events", events.length && html("section", {}, html("h2", {}, "Last events"),
    facts(events.map((event) => [clock(event.time), event.data.message]).reverse())));
  answeredAt = Date.now();
}

// Removes the readings, so that nobody takes old ones for present ones.
function drawNoAnswer(error) {
  const howLong = answeredAt ? ` since ${clock(answeredAt)}` : "";
  document.title = "gpuward: no answer";
  document.querySelector("header .badge")?.replaceWith(badge("unknown"));
  show("banners", banner("failed", `The agent has not answered${howLong} (${error.message}). Still trying.`));
  for (const id of ["faults", "devices", "ports", "rules", "silences", "notes"]) show(id);
}

for (;;) {
  await refresh().catch(drawNoAnswer);
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
