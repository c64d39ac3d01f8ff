// The words for a position on the ladder.

export const rungs = { mysql: 0, dualWrite: 1, bothWrite: 2, someReads: 3, allReads: 4, cassandra: 5 };

export function describe({ position: { rung, percent, instances }, writes }) {
  const on = instances ? ` on ${instances.join(", ")}` : "";
  const [title, reads, headline] = [
    ["MySQL", "MySQL", "Running on MySQL alone"],
    ["Dual-write", "MySQL", "Writing to both stores, reading from MySQL"],
    ["0% of reads", "MySQL", "Every write needs both stores; reads stay on MySQL"],
    [`${percent}% of reads${on}`, percent < 100 || on ? "both" : "Cassandra", `Reading ${percent}% from Cassandra${on}`],
    ["No fallback", "Cassandra", "Reading from Cassandra, with no fallback"],
    ["Cassandra", "Cassandra", "Running on Cassandra alone"],
  ][rung];
  return { title, headline, writes: `writes ${writes.length > 1 ? "both" : writes[0]}`, reads: `reads ${reads}` };
}
