// How well the goal was split, and how each worker did.

import { h } from "../lib/dom.js";
import { cost, duration, number, percent } from "../lib/format.js";
import { about } from "../lib/run.js";
import { card, loaded, table } from "../parts/basics.js";
import { findingList } from "../parts/diagnosis.js";

export const METRICS = {
  worker_calls_per_task: ["Worker calls per task", number, "Attempts for each task that had one."],
  retry_rate: ["Retry rate", percent, "Tasks that were tried again after a failure."],
  correction_rate: ["Correction rate", percent, "Tasks whose result was sent back or replaced."],
  duplicate_delegations: ["Duplicate delegations", number, "Tasks that repeat an earlier one."],
  planning_token_share: ["Planning token share", percent, "Tokens spent on plans and reviews."],
  slowest_worker_wait_seconds: ["Slowest worker wait", duration, "One task ran on after the others beside it."],
};
export const tokens = (usage) => usage.input_tokens + usage.output_tokens;
/** The cost of a run or a worker, from its metrics. */
export const costOf = ({ usage, priced_usd: usd }) =>
  cost(usage.usd == null ? { usd: usd || null, unpriced: usd > 0 || tokens(usage) > 0 } : usage);
const COLUMNS = {
  Attempts: (worker) => number(worker.attempts),
  Success: (worker) => percent(worker.success_rate),
  Retries: (worker) => number(worker.retries),
  Errors: (worker) => flagged(worker.errors),
  "Failed checks": (worker) => flagged(worker.failed_checks),
  p50: (worker) => duration(worker.latency_p50_seconds),
  p95: (worker) => duration(worker.latency_p95_seconds),
  p99: (worker) => duration(worker.latency_p99_seconds),
  "Queue depth": (worker) => number(worker.queue_depth),
  "Queued, summed": (worker) => duration(worker.queue_seconds),
  Tokens: (worker, unmetered) => (unmetered ? "not metered" : number(tokens(worker.usage))),
  Cost: (worker, unmetered) => (unmetered ? "not metered" : costOf(worker)),
};

const flagged = (count) => h("span", { class: count > 0 && "error" }, number(count));

export function metricsTab(run) {
  const draw = (metrics) => {
    const tile = ([key, [label, format, meaning]]) =>
      h("div", h("dt", label), h("dd", h("b", format(metrics[key])), h("small", meaning)));
    const workers = Object.entries(metrics.workers).map(([name, worker]) => [
      name,
      ...Object.values(COLUMNS).map((cell) => cell(worker, metrics.unmetered?.includes(name))),
    ]);
    return [
      h("dl.tiles", Object.entries(METRICS).map(tile)),
      card(
        "Workers",
        workers.length ? table(["Worker", ...Object.keys(COLUMNS)], workers) : h("p.quiet", "None has started."),
        metrics.unpriced.length > 0 &&
          h("p.quiet", `No price is known for ${metrics.unpriced.join(", ")}. Costs leave those calls out.`),
      ),
      card("Diagnosis", loaded(about(run, "diagnosis"), findingList)),
    ];
  };
  return loaded(about(run, "metrics"), draw);
}
