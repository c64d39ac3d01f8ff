// Tells how long a job's stage has to go, from the pace that this page has watched.
import { seconds } from "./format.js";

const [shortestWatch, longestWatch] = [20, 300]; // seconds

let watched = new Map(); // sightings by job and stage, oldest first

const key = ({ job, stage }) => `${job} ${stage}`;

/** watch notes how far the jobs are. One that stops, yields or starts again is watched afresh. */
export function watch(jobs, time) {
  const at = seconds(time);
  watched = new Map(jobs.filter(({ workers, waiting, problem }) => workers && !waiting && !problem).map((job) => {
    const earlier = (watched.get(key(job)) ?? []).filter((sighting) => sighting.at >= at - longestWatch);
    return [key(job), [...(earlier.at(-1)?.scanned > job.scanned ? [] : earlier), { at, scanned: job.scanned }]];
  }));
}

/** timeLeft gives milliseconds, or null until there is a pace, and if a server has no estimate or has outrun it. */
export function timeLeft(job) {
  const sightings = watched.get(key(job));
  const rows = (job.servers ?? [job]).filter(({ spans, spans_done }) => spans_done < spans).map(({ estimate, scanned }) => estimate - scanned);
  if (!sightings || !rows.length || rows.some((left) => left <= 0)) return null;
  const [took, scanned] = ["at", "scanned"].map((figure) => sightings.at(-1)[figure] - sightings[0][figure]);
  return took >= shortestWatch && scanned > 0 ? (1000 * took * rows.reduce((sum, left) => sum + left)) / scanned : null;
}
