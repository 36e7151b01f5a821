// Draws with Chart.js on canvases, where nothing is ever read as markup.

const AXIS_HEIGHT = 24;
const SIDE_ROOM = 18;
const dark = matchMedia("(prefers-color-scheme: dark)");
const colour = (name) => getComputedStyle(document.body).getPropertyValue(name);
const whole = (value) => value.toLocaleString("en-US");

Chart.defaults.animation = false;
Chart.defaults.locale = "en-US";
Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
Chart.defaults.plugins.legend.display = false;

function line(points, style) {
  return { data: points.map(([x, y]) => ({ x, y })), showLine: true, pointRadius: 0, clip: false, ...style };
}

function barsOf(track, top) {
  const box = track.getBoundingClientRect();
  const y = box.top + box.height / 2 - top;
  const { lower, upper, point } = track.dataset;
  const { color } = getComputedStyle(track);
  const isResult = track.parentElement.matches(".result");
  // The caps keep an interval of no width visible.
  const caps = { pointStyle: "line", rotation: 90, pointRadius: 5, pointBorderWidth: 2 };
  const style = { ...caps, borderColor: color, borderWidth: isResult ? 10 : 2.5 };
  const bar = line([[+lower, y], [+upper, y]], style);
  if (point === undefined) return [bar];
  const dot = { pointRadius: 4, borderWidth: 2, borderColor: colour("--ink"), backgroundColor: colour("--card") };
  return [line([[+point, y]], dot), bar];
}

// The y axis is in pixels, so that each bar lies beside its row of text however that wraps.
function intervals(figure) {
  const plot = figure.querySelector(".plot").getBoundingClientRect();
  const height = plot.height - AXIS_HEIGHT;
  const datasets = [...figure.querySelectorAll(".track")].flatMap((track) => barsOf(track, plot.top + AXIS_HEIGHT));
  if (figure.dataset.floor) {
    const x = +figure.dataset.floor;
    datasets.push(line([[x, 0], [x, height]], { borderColor: colour("--muted"), borderWidth: 1.5, borderDash: [4, 4] }));
  }
  const canvas = figure.querySelector("canvas");
  Object.assign(canvas, { width: plot.width, height: plot.height });
  const x = {
    position: "top",
    border: { display: false },
    grid: { color: colour("--line"), tickLength: 4 },
    ticks: { maxTicksLimit: Math.max(3, Math.floor(plot.width / 50)), maxRotation: 0 },
    afterFit: (scale) => Object.assign(scale, { height: AXIS_HEIGHT }),
  };
  const y = { display: false, reverse: true, min: 0, max: height };
  const layout = { autoPadding: false, padding: { left: SIDE_ROOM, right: SIDE_ROOM } };
  return { type: "scatter", data: { datasets }, options: { responsive: false, events: [], layout, scales: { x, y } } };
}

function curve(figure) {
  const points = JSON.parse(figure.dataset.points);
  const { color } = getComputedStyle(figure);
  const edge = (sign) => points.map(({ x, y, error }) => [x, y + 2 * sign * error]);
  const band = { borderWidth: 0, pointHoverRadius: 0, backgroundColor: Chart.helpers.color(color).alpha(0.18).rgbString() };
  const datasets = [
    { data: points, showLine: true, borderColor: color, backgroundColor: color, borderWidth: 2, pointRadius: 2.5 },
    line(edge(1), { ...band, fill: "+1" }),
    line(edge(-1), band),
  ];
  const axis = (text) => ({ title: { display: true, text }, grid: { color: colour("--line") } });
  const tooltip = {
    displayColors: false,
    filter: (item) => item.datasetIndex === 0,
    callbacks: {
      title: ([item]) => `${item.raw.when} UTC`,
      label: (item) => `${whole(+item.raw.y.toPrecision(3))} up to decision ${whole(item.raw.x)}`,
    },
  };
  const options = {
    maintainAspectRatio: false,
    interaction: { mode: "index", intersect: false },
    plugins: { tooltip },
    scales: {
      x: { ...axis(`Decisions, from ${points[0].when} UTC`), ticks: { precision: 0, maxRotation: 0, maxTicksLimit: 8 } },
      y: axis(figure.dataset.title),
    },
  };
  return { type: "scatter", data: { datasets }, options };
}

function draw(figure) {
  const canvas = figure.querySelector("canvas");
  Chart.getChart(canvas)?.destroy();
  Chart.defaults.color = colour("--muted");
  new Chart(canvas, figure.matches(".curve") ? curve(figure) : intervals(figure));
}

const figures = document.querySelectorAll(".intervals, .curve");
const sizes = new ResizeObserver((entries) => entries.forEach(({ target }) => draw(target)));
figures.forEach((figure) => sizes.observe(figure));
dark.addEventListener("change", () => figures.forEach(draw));
