// Where each server's follower stands in its binary log.
import { h } from "../lib/dom.js";
import { age, bytes, count, duration, millis, sentence } from "../lib/format.js";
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

function* remarks(follower, now) {
  const remark = (tone, text, next) => notice(tone, name(follower), ": ", prose(sentence(text)), " Next: ", prose(next));
  if (follower.reason) yield remark(follower.troubled ? "bad" : "info", follower.reason, follower.next);
  for (const { table, reason, found, next, needs_repair } of follower.gaps) {
    yield remark(needs_repair ? "bad" : "info", `a gap${table ? ` in ${table}` : ""}, found ${age(found, now)} ago: ${reason}`, next);
  }
}

export const followersCard = ({ status: { followers }, time }) =>
  followers.length > 0 && card("followers", "Followers", "of each server's binary log",
    table(["Server", "State", "Position", ">Lag", ">Changes", ">Log left"], followers.map(row)),
    h("div.attention.remarks", followers.flatMap((follower) => [...remarks(follower, time)])));
