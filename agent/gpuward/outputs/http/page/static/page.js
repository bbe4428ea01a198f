// Asks the agent for /page.json while the tab is in view, and warns when what is shown is old.

import { recordTrends } from "./devices.js";
import { html, printable, show } from "./dom.js";
import { drawSections } from "./sections.js";
import { copyOnClick, duration } from "./text.js";

const REFRESH_MS = 2000, REDRAW_MS = 1000, TIMEOUT_MS = 20_000;
const OLD_MS = 10_000; // An answer that is older is no longer shown as the present.
const CHART_GAP_MS = 6000; // After so long without an answer, the charts are fetched anew.
// URLs are relative, so that a proxy may add a prefix. This drops a `user:password@`, which fetch refuses.
const BASE = location.origin + location.pathname;
const SIGN_IN = "A sign-in page or another program has answered in its place.";

let content = null, trouble = "";
// By the wall clock, which unlike `performance.now()` runs on while a phone sleeps.
let answeredAt = Date.now();

class Refusal extends Error {}

async function fetchContent(withTrends) {
  const url = new URL(withTrends ? "page.json?trends=1" : "page.json", BASE);
  const response = await fetch(url, { cache: "no-store", redirect: "manual", signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.type === "opaqueredirect" || [401, 403, 407, 511].includes(response.status)) throw new Refusal(SIGN_IN);
  if (!response.ok) throw new Refusal(`The agent, or a proxy before it, says HTTP ${response.status}.`);
  const text = await response.text();
  try {
    const answer = JSON.parse(text);
    if (answer.version && answer.banners) return answer;
  } catch { /* It is not the agent's, just as JSON of another shape. */ }
  throw new Refusal(SIGN_IN);
}

async function refresh() {
  try {
    const answer = await fetchContent(!content || Date.now() - answeredAt > CHART_GAP_MS);
    if (content && answer.version !== content.version) return location.reload(); // It has other scripts.
    recordTrends(answer);
    [content, trouble, answeredAt] = [answer, "", Date.now()];
  } catch (error) {
    if (error instanceof Refusal) trouble = error.message;
    else if (error.name === "TimeoutError") trouble = "It, or the network, is too slow.";
    else trouble = "It is down, or the network is.";
  }
}

function draw() {
  const waited = Date.now() - answeredAt, isLive = !trouble && Math.abs(waited) < OLD_MS;
  show("warning", !isLive && html("p", {},
    html("b", {}, `No answer from the agent for ${duration(waited / 1000)}. `),
    trouble && `${trouble} `,
    trouble === SIGN_IN ? html("a", { href: "" }, "Reload to sign in") : "Still trying."));
  if (isLive && !content) return;
  const state = isLive ? `${content.health}${content.in_maintenance ? ", in maintenance" : ""}` : "no answer";
  const title = printable(`${content?.node ?? "gpuward"}: ${state}`);
  if (document.title !== title) document.title = title;
  show("spoken", title);
  // Times go by the node's clock, so that the reader's may be wrong.
  if (content) drawSections({ ...content, isLive, now: content.time + waited / 1000 });
}

async function untilInView() {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
}

async function repeatInView(work, pause) {
  for (;;) {
    await untilInView();
    await work();
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

// Column headings, and whatever the keyboard moves to, stay clear of the warning.
new ResizeObserver(([{ contentRect }]) => document.documentElement.style.setProperty("--warning", `${contentRect.height}px`))
  .observe(document.getElementById("warning"));
copyOnClick(draw);
repeatInView(() => refresh().then(draw), REFRESH_MS);
repeatInView(draw, REDRAW_MS);
