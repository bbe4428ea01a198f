// Draws the page from /page.json, to which page.js has added the time `now`, and `isLive`.
// While that is false, faults stay and are marked with their age, and no reading is shown.

import { deviceTable } from "./devices.js";
import { html, show } from "./dom.js";
import { NOTHING, advice, badge, duration, fact, list, moment, small, table, withCode } from "./text.js";

const lastKnown = ({ isLive, time, now }) =>
  !isLive && html("p", { class: "last-known", key: "age" }, `Last known, ${duration(now - time)} ago`);

function header({ node, health, version, drivers, devices, isLive }) {
  const models = new Set(devices.map((device) => device.model));
  const about = [
    models.size === 1 && `${devices.length} × ${devices[0].model || "unnamed"}`,
    drivers.length && `driver ${drivers.join(", ")}`,
    `gpuward ${version}`,
    devices.length && "charts show the last minute",
  ];
  return [html("h1", {}, node), badge(isLive ? health : "unknown"), html("p", {}, about.filter(Boolean).join(" · "))];
}

const banner = (item, content) => html("section", { class: item.state, key: item.title },
  lastKnown(content),
  html("p", {}, html("b", {}, item.title),
    item.since && [" since ", moment(item.since, content.now)], item.signature, item.text && [": ", item.text]),
  item.advice && html("p", {}, advice(item.advice)));

function incidentCard(incident, content) {
  const { now } = content, { action, until } = incident;
  return html("section", { class: incident.state, key: incident.id },
    lastKnown(content),
    html("h2", {}, badge(incident.state), ` ${incident.title}: `, withCode(incident.summary)),
    html("dl", {},
      fact("Severity", incident.severity),
      fact("Action", action && html("b", {}, action)),
      fact("Next step", until ? `Nothing: it ends by itself in ${duration(until - now)}.` : advice(incident.advice)),
      fact("Since", moment(incident.since, now)),
      fact(...incident.hardware),
      fact("Workloads", list(incident.pods)),
      fact("Evidence", incident.evidence),
      fact("Symptoms", list(incident.symptoms))));
}

const portRow = (port, isLive) => html("tr", { key: port.name },
  html("th", { scope: "row" }, port.name, small(port.link_layer)),
  html("td", {}, port.health ? badge(isLive ? port.health : "unknown") : small("not judged"), port.silenced && small("silenced")),
  html("td", {}, isLive ? [port.state ?? NOTHING, small(port.rate)] : NOTHING),
  html("td", {}, port.same_switch || NOTHING));

const ruleRow = (rule, isLive) => html("tr", { key: rule.reason },
  html("th", { scope: "row" }, rule.reason, small(rule.kind)),
  html("td", {}, badge(isLive ? rule.health : "unknown"), isLive && rule.detail && small(withCode(rule.detail))));

const silenceItem = (silence, now) => html("li", { key: silence.what },
  html("b", {}, silence.what), ", until ", moment(silence.until, now), silence.signature, small(silence.uuid));

const noteRow = (note) => fact(note.label, note.text ? withCode(note.text) : advice(note.advice));
const eventRow = (event, now) => fact(moment(event.time, now), [withCode(event.text), small(event.quote)], event.id);
const tableOf = (titles, rows) => rows.length > 0 && html("section", {}, table(titles, html("tbody", {}, rows)));

export function drawSections(content) {
  const { now, isLive, silences, events } = content;
  show("header", header(content));
  show("banners", content.banners.map((item) => banner(item, content)));
  show("faults", content.incidents.map((incident) => incidentCard(incident, content)));
  show("devices", deviceTable(content));
  show("ports", tableOf(["RDMA port", "Health", "State", "Same switch"], content.ports.map((port) => portRow(port, isLive))));
  show("rules", tableOf(["Rule", "Health"], content.rules.map((rule) => ruleRow(rule, isLive))));
  show("silences", silences.length > 0 && html("section", { class: "silenced" }, lastKnown(content),
    html("h2", {}, "Silences"), html("ul", {}, silences.map((silence) => silenceItem(silence, now)))));
  show("notes", html("section", {}, lastKnown(content), html("dl", {}, content.notes.map(noteRow))));
  show("events", events.length > 0 && html("section", {},
    html("h2", {}, "Last events"), html("dl", {}, events.map((event) => eventRow(event, now)))));
}
