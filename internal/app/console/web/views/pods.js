// The data centres of a site that has several, the delay between them, and whether it can lose two.
import { h } from "../lib/dom.js";
import { age, millis, sentence } from "../lib/format.js";
import { badge, card, literal, prose, table } from "../lib/widgets.js";

const stateTones = { serving: "good", away: "bad" };
const verdictTones = { equal: "good", differs: "bad" };

// The other pods that took the probe's write.
const sources = (own, pods) => pods.filter(({ name, problem }) => name !== own && !problem).map(({ name }) => name);

export function* podTroubles({ status: { pods } }) {
  for (const { name, state, problem, verdict, nodes, nodes_up, delays } of pods) {
    if (state !== "serving") yield [stateTones[state] ?? "warn", `Pod ${name} is ${state}${problem ? `: ${problem}` : ""}`];
    else if (problem) yield ["bad", `Pod ${name}: ${problem}`];
    else if (nodes_up < nodes) yield ["warn", `Pod ${name} has ${nodes_up} of ${nodes} nodes up`];
    const unheard = problem ? [] : sources(name, pods).filter((from) => delays[from] == null);
    if (unheard.length) yield ["bad", `Pod ${name} gets no writes from ${unheard.join(", ")}`];
    if (verdict === "differs") yield ["bad", `The last verification found that pod ${name} differs`];
  }
}

const delay = (seconds, from) => h("p", seconds == null ? badge("bad", "nothing") : millis(1000 * seconds), h("span.muted", " from ", literal(from)));

const row = (pod, pods, now) => [
  h("strong", literal(pod.name)),
  pod.problem && pod.state === "serving" ? badge("bad", "no answer") : badge(stateTones[pod.state] ?? "warn", pod.state),
  [badge(verdictTones[pod.verdict] ?? "quiet", pod.verdict), " ", pod.verified && h("span.muted", `${age(pod.verified, now)} ago`)],
  literal(pod.trackers.join(", ") || "none"),
  `${pod.nodes_up} of ${pod.nodes}`,
  pod.replicas,
  pod.problem ? "–" : sources(pod.name, pods).map((from) => delay(pod.delays[from], from)),
];

export const podsCard = ({ status: { pods, lose_two }, time }) =>
  pods.length > 0 && card("pods", "Pods", lose_two && (lose_two.ok ? badge("good", "can lose two") : badge("warn", "cannot lose two")),
    table(["Pod", "State", "Verdict", "Trackers", ">Nodes up", ">Replicas", ">Replication delay"], pods.map((pod) => row(pod, pods, time))),
    lose_two?.reason && h("p.footnote", prose(sentence(lose_two.reason))));
