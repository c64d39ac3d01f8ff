// Requests to the tracker, with the token for the right that each needs.

const rights = ["operate", "read", "erase"];
const patience = 20_000;

/** Tokens last as long as the tab. One token may have several rights, so each stands in for the others. */
export const tokens = {
  get: (right) => [right, ...rights].map((name) => sessionStorage.getItem(`token.${name}`)).find(Boolean),
  set: (right, token) => sessionStorage.setItem(`token.${right}`, token),
  forget: () => rights.forEach((right) => sessionStorage.removeItem(`token.${right}`)),
};

/** Refused is the error of a request that lacks a right. */
export class Refused extends Error {
  constructor(right, status) {
    super(`This needs a token with the ${right} right.`);
    Object.assign(this, { right, status });
  }
}

/** query returns "?a=b", without the parameters that are empty. */
export function query(parameters = {}) {
  const text = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== "")));
  return text && `?${text}`;
}

/** segment escapes a part of a path. */
export function segment(value) {
  if (value === "." || value === "..") throw new Error(`A browser cannot ask for "${value}": use the command line.`);
  return encodeURIComponent(value);
}

// A number stays the text that was sent, which JSON.stringify writes out again and format.digits shows.
function parseExactly(text) {
  if (!JSON.rawJSON) throw new Error("This browser would round large numbers: use a newer one.");
  return JSON.parse(text, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));
}

async function request(right, path, parse, options) {
  const token = tokens.get(right);
  let response, text;
  try {
    response = await fetch(path, { headers: token ? { Authorization: `Bearer ${token}` } : {}, ...options });
    text = await response.text();
  } catch {
    throw new Error("The tracker does not answer.");
  }
  if (response.headers.has("WWW-Authenticate")) throw new Refused(right, response.status);
  if (response.ok) return parse(text);
  const ours = response.headers.get("Content-Type") === "application/problem+json";
  throw new Error(ours ? JSON.parse(text).detail : `The answer was ${response.status}.`);
}

const getter = (right, parse) => (path, parameters) =>
  request(right, path + query(parameters), parse, { signal: AbortSignal.timeout(patience) });

/** operate gets the site's own figures. */
export const operate = getter("operate", JSON.parse);

/** read gets events and what is made of them, in which no number passes through a double. */
export const read = getter("read", parseExactly);

export const receipts = getter("erase", JSON.parse);

export const eraseUser = async (user, parameters) => request("erase", `v1/users/${segment(user)}${query(parameters)}`, JSON.parse, { method: "DELETE" });

export const post = (path, body) => request("operate", path, JSON.parse, { method: "POST", body: JSON.stringify(body) });

/**
 * aside wraps a request that must not hold a page up, as one to a store that is down would.
 * The wrapper waits briefly, and gives {value} or {error} of the last request that ended.
 */
export function aside(load) {
  let last = {};
  let pending, began;
  return async () => {
    if (!pending) {
      began = performance.now();
      pending = load()
        .then((value) => (last = { value }), (error) => (last = { error }))
        .finally(() => (pending = null));
    }
    await Promise.race([pending, new Promise((resolve) => setTimeout(resolve, 500))]);
    return pending && performance.now() - began > 5000 ? { error: new Error("The answer is overdue.") } : last;
  };
}
