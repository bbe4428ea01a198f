// The table of devices, and the charts of their last minute.

import { html, svg } from "./dom.js";
import { NOTHING, badge, duration, list, small, table } from "./text.js";

const TREND_SECONDS = 60, CHART_WIDTH = 120, CHART_HEIGHT = 22;
const SHORTEST_BREAK_SECONDS = 8;
// In the order of COLUMNS in devices.py. `top` is a chart's full height where the device has no limit.
const COLUMNS = [
  { title: "Load", unit: "%", top: 100 },
  { title: "Memory", unit: "\u00a0GiB" },
  { title: "Heat", unit: "\u00a0°C", top: 100 },
  { title: "Power", unit: "\u00a0W" },
];

// By device, the [time, value] points of each column, oldest first.
let trends = new Map();

// The agent sends the last minute only when it is asked to. Each refresh adds its own readings.
export function recordTrends({ devices, time }) {
  trends = new Map(devices.map((device) => [device.id, COLUMNS.map((_, column) => {
    const sent = device.trends?.[column].map(([age, value]) => [time - age, value]);
    const points = sent ?? trends.get(device.id)?.[column] ?? [];
    const readAt = time - device.age, value = device.values[column];
    const isNew = value !== null && readAt > (points.at(-1)?.[0] ?? 0) + 1;
    return [...points, ...(isNew ? [[readAt, value]] : [])].filter(([at]) => at >= time - TREND_SECONDS);
  })]));
}

// The line breaks where readings are missing.
function chart(points, top, title, time) {
  const gaps = points.slice(1).map(([at], previous) => at - points[previous][0]);
  const longestGap = Math.max(SHORTEST_BREAK_SECONDS, 2.5 * Math.min(...gaps)), runs = [];
  const highest = Math.max(top || 0, ...points.map(([, value]) => value)) || 1;
  points.forEach(([at, value], index) => {
    if (index === 0 || gaps[index - 1] > longestGap) runs.push([]);
    const x = CHART_WIDTH * (1 - (time - at) / TREND_SECONDS), y = CHART_HEIGHT * (1 - value / highest);
    runs.at(-1).push([x.toFixed(1), y.toFixed(1)]);
  });
  const line = runs.map((run) => `M${run[0]}L${run.join(" ")}`).join("");
  const area = runs.map((run) => `M${run[0][0]},${CHART_HEIGHT}L${run.join(" ")}V${CHART_HEIGHT}Z`).join("");
  const about = { viewBox: `0 0 ${CHART_WIDTH} ${CHART_HEIGHT}`, preserveAspectRatio: "none", role: "img" };
  return svg("svg", { ...about, "aria-label": `${title}, last minute` },
    svg("path", { class: "area", d: area }), svg("path", { d: line }));
}

function reading({ values, limits }, column, isLive) {
  if (!isLive || values[column] === null) return NOTHING;
  return `${values[column]}${limits[column] ? `/${limits[column]}` : ""}${COLUMNS[column].unit}`;
}

const podsCell = (pods, without) => html("td", { class: pods.length ? "pods" : "pods none" }, list(pods) || without);

function deviceRow(device, { time, now, isLive }, showsModel) {
  const cells = COLUMNS.map(({ title, top }, column) => {
    // Under MIG the driver gives no load for the whole device.
    const isOnlyOfParts = device.values[column] === null && device.parts.some((part) => Number.isFinite(part.values[column]));
    if (isLive && isOnlyOfParts) return html("td", {}, small("per instance"));
    const points = isLive ? trends.get(device.id)[column] : [];
    return html("td", {}, reading(device, column, isLive), chart(points, top ?? device.limits[column], title, time));
  });
  return html("tr", { class: "device" },
    html("th", { scope: "row" }, device.name, showsModel && small(device.model)),
    html("td", { class: "health" }, badge(isLive ? device.health : "unknown"), isLive && [
      small(device.status),
      device.silenced && small("silenced"),
      Boolean(device.load_test) && small(device.load_test),
      device.is_old && small(`read ${duration(device.age + now - time)} ago`),
    ]),
    cells,
    podsCell(device.pods, !device.parts.length && NOTHING));
}

const partRow = (part, isLive) => html("tr", { class: "part", key: part.name },
  html("th", { scope: "row", colspan: 2 }, part.name, " ", small(part.profile)),
  html("td", {}, reading(part, 0, isLive)),
  html("td", { colspan: 3 }, reading(part, 1, isLive)),
  podsCell(part.pods, NOTHING));

export function deviceTable(content) {
  const { devices, isLive } = content;
  const showsModel = new Set(devices.map((device) => device.model)).size > 1;
  return devices.length > 0 && html("section", {},
    table(["Device", "Health", ...COLUMNS.map((column) => column.title), "Workload"],
      devices.map((device) => html("tbody", { key: device.id },
        deviceRow(device, content, showsModel), device.parts.map((part) => partRow(part, isLive))))));
}
