// The small parts that every section uses: times, badges, lists, and commands that can be copied.

import { html } from "./dom.js";

export const NOTHING = "–";
const COMMAND = /^(gpuward|kubectl|helm|nvidia-smi|nvidia-ctk|systemctl|journalctl|modprobe|dmesg) /;
const COPIED_MS = 2000;

// In the largest unit of which there are two.
export function duration(seconds) {
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * length) return `${Math.floor(seconds / length)}\u00a0${unit}`;
  }
  return `${Math.max(Math.round(seconds), 0)}\u00a0s`;
}

const clock = (time) => `${new Date(time * 1000).toISOString().slice(0, 19).replace("T", " ")} UTC`;
// The part that keeps changing has a text node of its own, so that the rest can stay selected.
export const moment = (time, now) =>
  [html("time", {}, clock(time)), ", ", time > now + 1 ? `in ${duration(time - now)}` : `${duration(now - time)} ago`];

export const small = (text) => text && html("small", {}, text);
export const badge = (state) => html("span", { class: `badge ${state}` }, state);
export const list = (items) => items.length > 0 && html("ul", {}, items.map((item) => html("li", { key: item }, item)));
export const fact = (name, value, key = name) =>
  value && html("div", { key }, html("dt", {}, name), html("dd", {}, value));
export const table = (titles, ...bodies) => html("table", {},
  html("thead", {}, html("tr", {}, titles.map((title) => html("th", { scope: "col" }, title)))), bodies);

// Shows what is between backticks as code.
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? html("code", {}, part) : part));

// As `withCode`, and each command gets a button. Only for the agent's own words.
export function advice(text) {
  return text && text.split(/(`[^`]+`[.,:;]?)/).map((part, at) => {
    const [, code, punctuation] = part.split("`");
    return at % 2 && COMMAND.test(code) ? command(code, punctuation) : withCode(part);
  });
}

let lastCopy = null;

function command(code, punctuation) {
  const label = lastCopy?.code === code ? lastCopy.outcome : "Copy";
  // A browser would break a line after an option's dashes.
  const words = code.split(/( -\S+)/).map((part, at) => (at % 2 ? [" ", html("span", { class: "unbroken" }, part.trim())] : part));
  return html("span", { class: "unbroken", key: code },
    html("span", { class: "command" },
      html("code", {}, words), html("button", { type: "button", "aria-label": `${label} ${code}` }, label)),
    punctuation);
}

// Over plain http there is no clipboard API, but a selection can still be copied.
// If even that is refused, the command is left selected.
async function copy(element) {
  try {
    await navigator.clipboard.writeText(element.textContent);
    return true;
  } catch {
    getSelection().selectAllChildren(element);
    return document.execCommand("copy");
  }
}

export function copyOnClick(redraw) {
  document.addEventListener("click", async ({ target }) => {
    const element = target.closest(".command button")?.previousElementSibling;
    if (!element) return;
    const thisCopy = { code: element.textContent, outcome: (await copy(element)) ? "Copied" : "Selected" };
    lastCopy = thisCopy;
    redraw();
    setTimeout(() => {
      if (lastCopy === thisCopy) lastCopy = null;
      redraw();
    }, COPIED_MS);
  });
}
