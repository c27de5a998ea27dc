// Throughput and freshness over the newest blocks: two minutes of them, or more on a slow chain.

import { el, fill, svg } from "./dom.js";
import { clock, count, duration } from "./format.js";
import { loading, panel, state } from "./layout.js";
import { plot } from "./plot.js";

const BUCKETS = 60;
const BUCKET_SECONDS = { least: 2, most: 60 };
const MIN_WIDTH = 200;

const sum = (values) => values.reduce((a, b) => a + b, 0);
const seconds = (time) => Date.parse(time) / 1000;

/** A bucket narrower than the usual time between blocks would overstate the rate. */
function bucketSize(times) {
  const steps = times.slice(1).map((time, i) => times[i] - time).sort((a, b) => a - b);
  const usual = steps[steps.length >> 1] ?? 0;
  return Math.min(Math.max(usual, BUCKET_SECONDS.least), BUCKET_SECONDS.most);
}

/** Oldest first. The first and the last bucket may lack blocks, so they are left out. */
function bucketsOf(samples) {
  const timed = samples.filter((each) => each.made);
  const size = bucketSize(timed.map((each) => seconds(each.made)));
  const byTime = new Map();
  for (const sample of timed) {
    const time = Math.floor(seconds(sample.made) / size) * size;
    byTime.set(time, [...(byTime.get(time) ?? []), sample]);
  }
  const times = [...byTime.keys()].sort((a, b) => a - b).slice(1, -1);
  return times.filter((time) => time > times.at(-1) - BUCKETS * size).map((time) => {
    const held = byTime.get(time);
    const rate = (kind) => sum(held.map((sample) => sample[kind] ?? 0)) / size;
    const delays = held.map((sample) => seconds(sample.arrived) - seconds(sample.made));
    const delay = Math.max(0, sum(delays) / held.length);
    return { time, size, all: rate("all"), failed: rate("failed"), delay };
  });
}

function throughput(buckets) {
  const [{ size }] = buckets;
  const span = buckets.at(-1).time + size - buckets[0].time;
  const mean = (sum(buckets.map((bucket) => bucket.all)) * size) / span;
  const bar = (x, y) => ({ time, failed, all }) => {
    const success = all - failed;
    const place = { x: x(time), width: (x(time + size) - x(time)) * 0.75 };
    return svg("g",
      svg("title", `${clock(time * 1000)}: ${count(all)} a second`, failed > 0 && `, ${count(failed)} failed`),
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
      const points = buckets.map(({ time, size, delay }) => [x(time + size / 2), y(delay)]);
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
    const { time, size } = buckets.at(-1);
    const to = time + size;
    const label = `${title}: ${fill(headline, figure).textContent}`;
    const width = Math.max(box.clientWidth, MIN_WIDTH);
    fill(box, plot({ ...series, label, width, from: to - BUCKETS * size, to }));
  }
  return { draw, node: panel(title, headline, el("div.body", box, el("div.scale", caption))) };
}

/** `show` takes `{ made, arrived, all, failed }` for each block, newest first. */
export function charts(caption, signal) {
  const both = [
    chart("Throughput", throughput, caption),
    chart("Freshness", freshness, "Block time (whole seconds) to arrival"),
  ];
  let buckets;
  const draw = () => buckets && both.forEach((each) => each.draw(buckets));
  addEventListener("resize", draw, { signal });
  return {
    node: el("div.pair", both.map((each) => each.node)),
    show(samples) {
      buckets = bucketsOf(samples);
      if (!signal.aborted) draw();
    },
  };
}
