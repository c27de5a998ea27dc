// Draws values over time as SVG, at the size of its box so that text is never scaled.

import { svg } from "./dom.js";
import { clock } from "./format.js";

const HEIGHT = 168;
const MARGIN = { top: 8, right: 4, bottom: 22, left: 56 };
const TIME_STEPS = [10, 30, 60, 120, 300, 600, 1800];

/** Round values from zero to at least `most`. */
function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = [1, 2, 5, 10].map((n) => n * power).find((n) => n >= most / 4);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, i) => i * step);
}

/** `from` and `to` are Unix seconds. `marks(x, y)` draws the data with the two scales. */
export function plot({ width, from, to, most, label, format, marks }) {
  const levels = ticks(Math.max(most, 1));
  const [right, floor] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (time) => MARGIN.left + ((time - from) / (to - from)) * (right - MARGIN.left);
  const y = (value) => floor - (value / levels.at(-1)) * (floor - MARGIN.top);
  const every = TIME_STEPS.find((seconds) => x(from + seconds) - x(from) > 80) ?? to - from;
  const times = [];
  for (let time = Math.ceil(from / every) * every; x(time) < width - 26; time += every) {
    times.push(time);
  }
  return svg("svg", { width, height: HEIGHT, role: "img", "aria-label": label },
    levels.map((level) => [
      svg("line.grid", { x1: MARGIN.left, x2: right, y1: y(level), y2: y(level) }),
      svg("text", { x: MARGIN.left - 8, y: y(level) + 4, "text-anchor": "end" }, format(level)),
    ]),
    times.map((time) =>
      svg("text", { x: x(time), y: HEIGHT - 4, "text-anchor": "middle" }, clock(time * 1000))),
    marks(x, y));
}
