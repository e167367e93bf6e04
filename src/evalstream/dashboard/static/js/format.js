// Numbers and times as text. What is unknown shows as a dash, never as 0.

import { h } from "./dom.js";

const known = (format) => (value) => (value == null ? "–" : format(value));
const minus = (text) => text.replace(/^-/, "−");

export const whole = known((value) => value.toLocaleString("en-US"));
// Only an odd number of sixteenths lies exactly between two thousandths. Python then takes the even one, and so must we.
const thousandths = (value) => (Math.abs(value * 16) % 2 === 1 ? Math.round(value * 500) / 500 : value).toFixed(3);
export const figure = known((value) => minus(Math.abs(value) < 1e6 ? thousandths(value) : value.toPrecision(4)));
export const signed = known((value) => (value > 0 ? "+" : "") + figure(value));
export const brief = known((value) => minus(String(Number(value.toPrecision(4)))));
/** A reward is never rounded to a whole number, or 0.99996 would read as a pass. */
export const rewardText = known((value) => (Number.isInteger(Number(value.toPrecision(4))) ? minus(String(value)) : brief(value)));
export const interval = known(([low, high]) => `[${figure(low)}, ${figure(high)}]`);
export const plural = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

export const compact = known((value) =>
  value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 }).replace("K", "k"),
);

export function rate(part, all) {
  if (!all) return "–";
  const percent = (100 * part) / all;
  if (part && percent < 0.1) return "<0.1%";
  return part < all && percent > 99.9 ? ">99.9%" : `${Number(percent.toFixed(1))}%`;
}

export const duration = known((seconds) => {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.5) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  const rounded = Math.round(seconds);
  const minutes = Math.floor(rounded / 60);
  return minutes < 60 ? `${minutes} min ${rounded % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
});

export const date = known((at) => new Date(at * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }));
export const timeOfDay = (at) => new Date(at * 1000).toLocaleTimeString([], { hour12: false });

const CLOCKS = {
  elapsed: (seconds) => (seconds < 1 ? "0 s" : duration(Math.floor(seconds))),
  ago: (seconds) => {
    const unit = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size);
    return unit ? `${Math.floor(seconds / unit[0])} ${unit[1]} ago` : "just now";
  },
};
const reading = (kind, at) => CLOCKS[kind](Date.now() / 1000 - at);

/** Time since `at`, as "elapsed" or "ago". It goes on counting between polls. */
export const clock = (kind, at) =>
  at == null ? "–" : h("time", { "data-clock": kind, "data-at": at, title: date(at) }, reading(kind, at));

export function tickClocks() {
  for (const element of document.querySelectorAll("[data-clock]")) {
    element.firstChild.data = reading(element.dataset.clock, Number(element.dataset.at));
  }
}
