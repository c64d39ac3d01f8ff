// Numbers, times and other people's text, as the page shows them. Times are in UTC, like those of the logs.

/** digits gives a number as it was sent, whether or not it was parsed exactly. */
export const digits = (number) => number.rawJSON ?? String(number);

/** approximate is for drawing and comparing, never for showing an event's number. */
export const approximate = (number) => (number == null ? null : Number(digits(number)));

export const count = (number) => BigInt(digits(number)).toLocaleString("en-US");

export const plural = (number, one, many = `${one}s`) => `${count(number)} ${digits(number) === "1" ? one : many}`;

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** brief gives three digits, such as 12.3K. */
export const brief = (number) => compact.format(approximate(number));

export const millis = (ms) => (ms >= 1000 ? `${brief(ms / 1000)} s` : `${Number(ms.toPrecision(ms < 10 ? 2 : 3))} ms`);

export function bytes(number) {
  const units = ["KiB", "MiB", "GiB", "TiB"];
  let size = approximate(number) / 1024;
  for (; size >= 1024 && units.length > 1; units.shift()) size /= 1024;
  return `${size.toFixed(1)} ${units[0]}`;
}

/** share never rounds up to 100% or down to 0%. */
export function share(part, whole) {
  const percent = (100 * part) / whole;
  return `${part === 0 || part === whole ? percent : Math.min(Math.max(percent, 0.01), 99.99).toFixed(2)}%`;
}

export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

/** age is by the tracker's clock, which the browser's may differ from. */
export const age = (time, now) => duration(Date.parse(now) - Date.parse(time));

/** moment gives a time to the second. */
export const moment = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");

/** instant keeps every digit of an event's time, which is in UTC. */
export const instant = (time) => time.replace("T", " ").replace("Z", "");

/** visible spells out the characters that would hide or reorder their neighbours. */
export const visible = (text) => text.replace(/(?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

export const seconds = (time) => Date.parse(time) / 1000;

export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

export const storeNames = { mysql: "MySQL", cassandra: "Cassandra", embedded: "Embedded" };
