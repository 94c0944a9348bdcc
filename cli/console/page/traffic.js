// The chart: a bar for each step of time, with the refused on top of the allowed.

import { $, clock, make, number, setText } from "./dom.js";

// `progress` is that of a search, which counts what it has read.
export function showTraffic(progress) {
  if (!progress) return;
  const { bars: traffic, step } = progress.traffic;
  const isWhole = progress.is_complete ||
    progress.searched_to < progress.now - step * traffic.length;
  const chart = $("#chart");
  const peak = Math.max(...traffic.map(([allowed, refused]) => allowed + refused));
  const total = (column) => number(traffic.reduce((sum, counts) => sum + counts[column], 0));
  const height = (count) => (count ? `max(2px, ${(100 * count) / peak}%)` : "0");

  traffic.forEach(([allowed, refused], index) => {
    const bar = chart.children[index] ??
      chart.appendChild(make("div", make("i.refused"), make("i.allowed")));
    bar.title = `${number(allowed)} allowed, ${number(refused)} refused`;
    bar.firstChild.style.height = height(refused);
    bar.lastChild.style.height = height(allowed);
  });
  setText($("#allowed-total"), total(0));
  setText($("#refused-total"), total(1));
  const summary = peak ? `peak ${number(peak)} in ${step / 1000} s` : "quiet";
  setText($("#peak"), isWhole ? summary : `counted since ${clock(progress.searched_to)}`);
}
