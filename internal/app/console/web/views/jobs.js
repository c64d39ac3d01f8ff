// The progress of each backfill or verification that has begun and not ended.
import { h } from "../lib/dom.js";
import { timeLeft, watch } from "../lib/eta.js";
import { count, duration, plural } from "../lib/format.js";
import { badge, card, literal, prose } from "../lib/widgets.js";

// The stores' estimate is finer than the count of ranges, until a scan outruns it.
const fraction = ({ scanned, estimate, spans, spans_done }) =>
  Math.max(spans_done / spans, scanned < estimate ? scanned / estimate : 0);

const bar = (label, name, part) =>
  h("div.bar", label, h("progress", { value: fraction(part), "aria-label": name }),
    h("span.muted", `${count(part.spans_done)} of ${plural(part.spans, "range")}, ${plural(part.scanned, "row")}`));

function state({ workers, waiting, problem }) {
  if (problem) return badge("warn", "retrying");
  if (!workers) return badge("quiet", "no worker");
  return waiting ? badge("warn", "waiting") : badge("info", plural(workers, "worker"));
}

function remark(job) {
  const left = timeLeft(job);
  return left ? `about ${duration(left)} left in this stage` : prose(job.problem ?? job.waiting ?? "");
}

export function jobsCard({ status: { jobs }, time }) {
  watch(jobs, time);
  return jobs.length > 0 && card("jobs", "Jobs under way", null, jobs.map((job) =>
    h("div.job",
      h("p", h("strong", job.job), " ", h("span.muted", job.stage), " ", state(job), " ", remark(job)),
      bar(h("span", "in all"), job.job, job),
      job.servers?.length > 1 && job.servers.map((part) => bar(literal(part.server), part.server, part)))));
}
