// Throughput and freshness over the newest two minutes of blocks.

import { el, fill, svg } from "./dom.js";
import { clock, count, duration } from "./format.js";
import { loading, panel, state } from "./layout.js";
import { plot } from "./plot.js";

const WINDOW_SECONDS = 120;
const BUCKET_SECONDS = 2;
const MIN_WIDTH = 200;

const sum = (values) => values.reduce((a, b) => a + b, 0);
const seconds = (time) => Date.parse(time) / 1000;

/** Oldest first. The first and the last bucket may lack blocks, so they are left out. */
function bucketsOf(blocks) {
  const byTime = new Map();
  for (const block of blocks.filter((each) => each.block_time)) {
    const time = Math.floor(seconds(block.block_time) / BUCKET_SECONDS) * BUCKET_SECONDS;
    byTime.set(time, [...(byTime.get(time) ?? []), block]);
  }
  const times = [...byTime.keys()].sort((a, b) => a - b).slice(1, -1);
  return times.filter((time) => time > times.at(-1) - WINDOW_SECONDS).map((time) => {
    const held = byTime.get(time);
    const rate = (kind) => sum(held.map((block) => block.counts[kind] ?? 0)) / BUCKET_SECONDS;
    const delays = held.map((block) => seconds(block.created_at) - seconds(block.block_time));
    const delay = Math.max(0, sum(delays) / held.length);
    return { time, success: rate("success"), all: rate("success") + rate("failed"), delay };
  });
}

function throughput(buckets) {
  const span = buckets.at(-1).time + BUCKET_SECONDS - buckets[0].time;
  const mean = (sum(buckets.map((bucket) => bucket.all)) * BUCKET_SECONDS) / span;
  const bar = (x, y) => ({ time, success, all }) => {
    const place = { x: x(time), width: (x(time + BUCKET_SECONDS) - x(time)) * 0.75 };
    return svg("g",
      svg("title", `${clock(time * 1000)}: ${success} successful, ${all - success} failed a second`),
      svg("rect.failed", { ...place, y: y(all), height: y(success) - y(all) }),
      svg("rect.success", { ...place, y: y(success), height: y(0) - y(success) }));
  };
  return {
    figure: [el("b", count(Number(mean.toFixed(mean < 10 ? 1 : 0)))), " tx/s"],
    most: Math.max(...buckets.map((bucket) => bucket.all)),
    format: count,
    marks: (x, y) => buckets.map(bar(x, y)),
  };
}

function freshness(buckets) {
  const delays = buckets.map((bucket) => bucket.delay).sort((a, b) => a - b);
  return {
    figure: [el("b", duration(delays[delays.length >> 1])), " median"],
    most: delays.at(-1) * 1.1,
    format: duration,
    marks(x, y) {
      const points = buckets.map(({ time, delay }) => [x(time + BUCKET_SECONDS / 2), y(delay)]);
      const [cx, cy] = points.at(-1);
      return [
        svg("polygon.area", { points: [[points[0][0], y(0)], ...points, [cx, y(0)]].join(" ") }),
        svg("polyline.line", { points: points.join(" ") }),
        svg("circle.success", { cx, cy, r: 3 }),
      ];
    },
  };
}

function chart(title, describe, ...caption) {
  const [headline, box] = [el("span.headline"), el("div.chart", loading())];
  function draw(buckets) {
    if (!buckets.length) {
      fill(headline);
      return fill(box, state("Not enough blocks yet", "The chart needs a few seconds of them."));
    }
    const { figure, ...series } = describe(buckets);
    const to = buckets.at(-1).time + BUCKET_SECONDS;
    const label = `${title}: ${fill(headline, figure).textContent}`;
    const width = Math.max(box.clientWidth, MIN_WIDTH);
    fill(box, plot({ ...series, label, width, from: to - WINDOW_SECONDS, to }));
  }
  return { draw, node: panel(title, headline, el("div.body", box, el("div.scale", caption))) };
}

export function charts(signal) {
  const both = [
    chart("Throughput", throughput, el("span", "Votes left out · UTC"),
      el("span.legend", el("span.success", "Successful"), el("span.failed", "Failed"))),
    chart("Freshness", freshness, "Block time (whole seconds) to arrival"),
  ];
  let buckets;
  const draw = () => buckets && both.forEach((each) => each.draw(buckets));
  addEventListener("resize", draw, { signal });
  return {
    node: el("div.pair", both.map((each) => each.node)),
    show(blocks) {
      buckets = bucketsOf(blocks);
      if (!signal.aborted) draw();
    },
  };
}
