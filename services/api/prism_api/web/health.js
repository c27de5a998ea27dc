// Each chain's providers and stages, and what to do about each problem.

import * as api from "./api.js";
import { chainsOf } from "./chains.js";
import { el } from "./dom.js";
import { count, duration, plural } from "./format.js";
import { heading, panel, prose } from "./layout.js";
import { live } from "./live.js";
import { table } from "./paged.js";
import { badge } from "./values.js";
import { watermark } from "./watermark.js";

// By how the problem starts. Text in backticks is code.
const REMEDIES = [
  [/^the source is slow/, "Use an endpoint with higher limits, and raise `RPC_CONCURRENCY`. Or set `FOLLOW=wallets`, to fetch only what concerns watched wallets."],
  [/^the source/, "Run `prism doctor`, which tries each endpoint. Ingest fetches the missed blocks by itself."],
  [/^the refractor has stopped this chain/, "`prism dlq list` gives the reasons. Upgrade Prism, then restart the refractor."],
  [/^the refractor is behind/, "If it stays so, add refractors, up to the number of partitions."],
  [/^the writer is behind/, "Look at PostgreSQL's disk, locks and free space, or give a busy topic a writer of its own."],
  [/^the refractor/, "Read its log, and start `prism refractor` again. Its messages wait in Kafka."],
  [/^the writer/, "Read its log, and start `prism writer` again. Its records wait in Kafka."],
  [/^the notifier/, "Read its log, and restart the notifier. It goes on where it stopped, and no event is lost."],
  [/^the reconciler (has stopped|cannot)/, "Read its log, and start `prism reconciler` again. Until then, no balance is checked."],
  [/^the reconciler/, "`prism reconciler` needs an RPC endpoint that gives balances, which `prism doctor` tries. If it has one, raise `RECONCILE_RATE`."],
  [/^history/, "Read its log, and restart the history worker. It goes on where it stopped."],
  [/^finality/, "Compare the node's finalized block with an explorer's, and change the endpoint if it lags or has no `finalized` tag. Events follow once finality moves."],
  [/^retention/, "The tables are growing past their limit. Remove the cause that is named; most often, start the notifier."],
  [/^ingest/, "Read its log, check the free disk space, and start `prism ingest` again. For a chain that you no longer follow, run `prism retire --chain-id N`."],
  [/^Kafka/, "Restore Kafka. The services go on by themselves."],
  [/^the complete range/, "Ingest repairs most gaps by itself. Each is listed below."],
  [/^dead letters/, "`prism dlq list` gives the reasons. Once the cause is gone, run `prism dlq retry`."],
  [/^not known yet/, "Wait a few seconds."],
  [/^/, "Run `prism doctor`, and read the services' logs."],
];
const STAGES = { ingest: "Ingest", refractor: "Refractor", writer: "Writer", history: "History", reconciler: "Reconciler", notifier: "Notifier" };
const OPTIONAL = ["history", "reconciler", "notifier"]; // they have no lag, and not every deployment runs them
const TONES = { active: "good", standby: "plain", "no subscription": "plain" };
const GAPS_SHOWN = 10;

const item = (tone, kind, what, remedy) =>
  el("li", el("div", badge(tone, kind), " ", el("b", what)), el("div", prose(remedy)));

function problems({ id, unit, status }) {
  const span = ({ from, to, reason }) =>
    `${from === to ? `${unit} ${count(from)}` : `${unit}s ${count(from)} to ${count(to)}`}: ${reason}`;
  const range = ({ from, to }) => `--from ${from} --to ${to}${id ? ` --chain-id ${id}` : ""}`;
  const items = [
    ...status.problems.map((problem) => item("bad", "Problem", problem, REMEDIES.find(([start]) => start.test(problem))[1])),
    ...status.gaps.slice(0, GAPS_SHOWN).map((gap) => item("bad", "Gap", span(gap),
      `If it stays, run \`prism backfill ${range(gap)}\`. If no node has it, \`prism accept-gap ${range(gap)} --reason TEXT\`.`)),
    ...status.accepted_gaps.slice(0, GAPS_SHOWN).map((gap) => item("plain", "Accepted gap", span(gap), "No range claims it.")),
    ...status.lost_offsets.slice(0, GAPS_SHOWN).map((lost) => item("warn", "Expired unread",
      `${lost.topic}, partition ${lost.partition}, offsets ${lost.first_offset} to ${lost.last_offset}`,
      "What was lost becomes a gap, and is fetched again. Raise Kafka's retention.")),
  ];
  return items.length > 0 && el("ul.problems", items);
}

function stageTable({ id, unit, status }, stages) {
  const lag = (name, heard) => (OPTIONAL.includes(name) ? ""
    : heard?.lag == null ? "Not known" : plural(heard.lag, name === "refractor" ? "message" : unit));
  const rows = Object.keys(STAGES).map((name) => {
    const heard = stages.find(({ stage, chain_id }) => stage === name && chain_id === id);
    return { name, heard, troubled: status.problems.some((problem) => problem.replace(/^the /, "").startsWith(name)) };
  }).filter(({ name, heard, troubled }) => heard || troubled || !OPTIONAL.includes(name));
  return table({
    "Stage": ({ name }) => STAGES[name],
    "State": ({ heard, troubled }) => (troubled ? badge("bad", "Has a problem") : badge("plain", heard?.fresh ? "Reporting" : "Not heard")),
    "Last report": ({ heard }) => (heard ? `${duration(heard.silent_seconds)} ago` : "Never"),
    "Lag": ({ name, heard }) => lag(name, heard),
  }, rows);
}

const providerTable = ({ sources, healthy }) => (!sources.length
  ? el("p.body.muted", "No provider is known, since ingest is not heard.")
  : table({
    Provider: { cell: (row) => [row.name, el("div.note", row.server)], look: "text" },
    State: { cell: ({ state, problem }) => [
      badge(state === "active" && !healthy ? "plain" : TONES[state] ?? "bad", state), problem && el("div.note", problem),
    ], look: "text" },
    Tip: { cell: (row) => count(row.tip), look: "end" },
  }, sources));

function verdict({ healthy, sources }) {
  if (!healthy) return badge("bad", "Unhealthy");
  return sources.length ? badge("good", "Healthy") : badge("plain", "Not followed");
}

export const healthView = ({ signal }) => ({
  title: "Health",
  content: [
    heading("Index", "Health"),
    el("div.fades", live(signal, async () => {
      const [all, stages] = await Promise.all([api.status(), api.stages()]);
      const chains = chainsOf(all);
      // Solana is not listed before its first block, though its ingest may be the trouble.
      const unlisted = all.problems.filter((problem) => !chains.some(({ status }) => status.problems.includes(problem)));
      return [
        unlisted.length > 0 && panel("Other problems", null,
          problems({ status: { problems: unlisted, gaps: [], accepted_gaps: [], lost_offsets: [] } })),
        chains.map((chain) => panel(chain.name, verdict(chain.status),
          watermark(chain.status, chain), problems(chain), stageTable(chain, stages.data), providerTable(chain.status))),
      ];
    })),
  ],
});
