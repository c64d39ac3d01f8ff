// Where each server's follower stands in its binary log.
import { h } from "../lib/dom.js";
import { bytes, count, duration, millis, sentence } from "../lib/format.js";
import { badge, card, literal, notice, prose, table } from "../lib/widgets.js";

const name = ({ server, consumer }) => [h("strong", literal(server)), consumer === "rollups" && h("span.muted", " for rollups")];

const tone = ({ state, troubled }) => (troubled ? "bad" : state === "current" ? "good" : "quiet");

const lag = (seconds) => (seconds == null ? "–" : seconds < 120 ? millis(1000 * seconds) : duration(1000 * seconds));

function logLeft(log) {
  if (!log) return "–";
  return [h("p", log.left_seconds == null ? "no limit stated" : duration(1000 * log.left_seconds)), h("p.muted", `${bytes(log.unread_bytes)} unread`)];
}

const row = (follower) => [
  name(follower),
  badge(tone(follower), follower.state),
  follower.position ? literal(follower.position.split(" ")[0]) : "–",
  lag(follower.lag_seconds),
  count(follower.changes),
  logLeft(follower.log),
];

function* remarks({ reason, troubled, next, gaps }) {
  if (reason) yield [troubled ? "bad" : "info", reason, next];
  for (const gap of gaps) yield [gap.needs_repair ? "bad" : "info", `a gap${gap.table ? ` in ${gap.table}` : ""}: ${gap.reason}`, gap.next];
}

// Each remark is made once, with all the servers that it is about.
function notices(followers) {
  const servers = new Map();
  for (const follower of followers) {
    for (const remark of remarks(follower)) {
      const key = JSON.stringify(remark);
      servers.set(key, (servers.get(key) ?? new Set()).add(follower.server));
    }
  }
  return [...servers].map(([key, names]) => {
    const [tone, text, next] = JSON.parse(key);
    return notice(tone, h("strong", literal([...names].join(", "))), ": ", prose(sentence(text)), " Next: ", prose(next));
  });
}

export const followersCard = ({ status: { followers } }) =>
  followers.length > 0 && card("followers", "Followers", "of each server's binary log",
    table(["Server", "State", "Position", ">Lag", ">Changes", ">Log left"], followers.map(row)),
    h("div.attention.remarks", notices(followers)));
