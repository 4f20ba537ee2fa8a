// The interaction of the HTML map. User text is only ever assigned to textContent.
export default function ({ allPoints, visiblePoints, outlines, symbols, lines, plot, settings }) {
  const { panels, units, scaleGrid, cellPixels, labelCount } = JSON.parse(settings);
  const filter = document.getElementById("group-filter");
  const allLines = lines.map((source) => ({ ...source.data }));
  const getPanel = () => panels[filter ? filter.selectedIndex : 0];

  // Keep one point per grid cell of the view. A browser cannot redraw a million points on every pan or zoom.
  function downsamplePoints() {
    const { x, y, cluster, group } = allPoints.data;
    const selectedGroup = getPanel().group;
    const { start: left, end: right } = plot.x_range;
    const { start: bottom, end: top } = plot.y_range;
    const columnCount = Math.ceil(plot.frame_width / cellPixels);
    const rowCount = Math.ceil(plot.frame_height / cellPixels);
    const cells = new Int32Array(columnCount * rowCount).fill(-1);
    for (let index = 0; index < x.length; index++) {
      if (selectedGroup !== null && group[index] !== selectedGroup) continue;
      const column = Math.floor(((x[index] - left) / (right - left)) * columnCount);
      const row = Math.floor(((y[index] - bottom) / (top - bottom)) * rowCount);
      if (column >= 0 && column < columnCount && row >= 0 && row < rowCount) {
        cells[row * columnCount + column] = index; // Noise is sorted first, so a clustered point overwrites it.
      }
    }
    const selectedIndexes = cells.filter((index) => index >= 0).sort();
    const selectValues = (values) => Float64Array.from(selectedIndexes, (index) => values[index]);
    visiblePoints.data = { x: selectValues(x), y: selectValues(y), cluster: selectValues(cluster) };
  }

  // Mark the clusters that are too small to see at the current zoom.
  function updateSymbols(unitsPerPixel) {
    const { clusters } = getPanel();
    const compact = clusters.filter(({ extent }) => extent < 12 * unitsPerPixel);
    symbols.data = {
      x: compact.map(({ center }) => center[0]),
      y: compact.map(({ center }) => center[1]),
      cluster: compact.map(({ index }) => index),
      size: compact.map(({ size }) => Math.max(9, 22 * Math.sqrt(size / clusters[0].size))),
    };
  }

  function updateScaleBar(unitsPerPixel) {
    const findIndex = ({ start, end }, axis, count) =>
      Math.round((((start + end) / 2 - scaleGrid.low[axis]) / (scaleGrid.high[axis] - scaleGrid.low[axis])) * (count - 1));
    const { scales } = scaleGrid;
    const scale = scales[findIndex(plot.y_range, 1, scales.length)]?.[findIndex(plot.x_range, 0, scales[0].length)];
    const bar = document.getElementById("scale-bar");
    bar.hidden = !scale;
    if (!scale) return;
    const maxLength = 180 * unitsPerPixel * scale;
    const [name, unitLength] = units.findLast(([, length]) => length <= maxLength) ?? units[0];
    const power = 10 ** Math.floor(Math.log10(maxLength / unitLength));
    const value = power * ([5, 2].find((digit) => digit * power * unitLength <= maxLength) ?? 1);
    bar.style.width = `${(value * unitLength) / scale / unitsPerPixel}px`;
    bar.textContent = `${value.toLocaleString("en-US", { maximumSignificantDigits: 1 })} ${name}`;
  }

  function updateView() {
    const unitsPerPixel = (plot.x_range.end - plot.x_range.start) / plot.frame_width;
    downsamplePoints();
    updateSymbols(unitsPerPixel);
    updateScaleBar(unitsPerPixel);
  }

  function createTableRow({ size, color, id, view: [left, bottom, right, top] }, rank) {
    const row = document.createElement("tr");
    const button = Object.assign(document.createElement("button"), { textContent: `#${rank + 1}` });
    button.style.borderLeftColor = color;
    row.insertCell().append(button);
    row.insertCell().textContent = size.toLocaleString("en-US");
    row.insertCell().textContent = id;
    row.onclick = () => {
      plot.x_range.setv({ start: left, end: right });
      plot.y_range.setv({ start: bottom, end: top });
    };
    return row;
  }

  function showPanel() {
    const { clusters, group: selectedGroup } = getPanel();
    const tableRows = clusters.slice(0, labelCount ?? undefined).map(createTableRow);
    document.querySelector("#ranking tbody").replaceChildren(...tableRows);
    const rings = clusters.flatMap(({ rings, color }) => rings.map(([x, y]) => ({ x, y, color })));
    outlines.data = { xs: rings.map(({ x }) => x), ys: rings.map(({ y }) => y), color: rings.map(({ color }) => color) };
    allLines.forEach(({ x, y, group }, index) => {
      const selectValues = (values) => values.filter((_, row) => selectedGroup === null || group[row] === selectedGroup);
      lines[index].data = { x: selectValues(x), y: selectValues(y), group: selectValues(group) };
    });
    updateView();
  }

  let debounceTimer;
  for (const range of [plot.x_range, plot.y_range]) {
    range.change.connect(() => {
      clearTimeout(debounceTimer);
      debounceTimer = setTimeout(updateView, 60);
    });
  }
  filter?.addEventListener("change", showPanel);
  showPanel();
}
