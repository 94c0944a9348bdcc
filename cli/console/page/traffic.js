// The chart: a bar for each step of time, with the refused on top of the allowed.

import { $, make, number, setText } from "./dom.js";

export function showTraffic({ traffic, step }) {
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
  setText($("#peak"), peak ? `peak ${number(peak)} in ${step / 1000} s` : "quiet");
}
