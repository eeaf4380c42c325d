// Numbers, times and names as a person reads them.
const DOLLARS = { style: "currency", currency: "USD" };
const dollars = new Intl.NumberFormat("en-US", DOLLARS);
const pennies = new Intl.NumberFormat("en-US", { ...DOLLARS, maximumSignificantDigits: 2 });

export function money(cents) {
  if (cents === null) return "no price";
  return (cents > 0 && cents < 1 ? pennies : dollars).format(cents / 100);
}

export const number = (value) => value.toLocaleString("en-US");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
export const words = (name) => name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
export const json = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
// An id begins with its time, so its end is what tells it from its neighbours.
export const shortIds = (name) => name.replace(/[0-9a-f]{26}([0-9a-f]{6})/g, "$1");

/** From one time to another, or to now. */
export function span(from, to) {
  const seconds = Math.max(0, (to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000;
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172_800
    ? `${Math.floor(seconds / 3600)} h`
    : `${Math.floor(seconds / 86_400)} d`;
}

export const ago = (at) => `${span(at)} ago`;
export const moment = (at) =>
  new Date(at).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

/** Spells out the characters that could hide or reorder a part of what a person approves. */
export const spelledOut = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (each) => `\\u{${each.codePointAt(0).toString(16)}}`);
