// Draws the report from the JSON that data.c and trees.c put in the page. Times are in nanoseconds.
// Every text from the trace goes in as a text node or an attribute, and never as markup.
'use strict';

/**
 * @typedef {{kind: string, label: string, fields: string, time: number, typical: number,
 *   calls: number, cause: boolean, guess: boolean, stack?: {name: string, own: boolean}[],
 *   children: Part[]}} Part
 * @typedef {{kind: string, label: string, depth: number, start: number, time: number}} Box
 * @typedef {{offset: number, time: number, sentence: string, start: string, thread: string,
 *   explain: string, export: string, notes: string[], tree: Part, timeline: Box[]}} Instance
 * @typedef {{name: string, kind: string, count: number, median: number, p99: number, max: number,
 *   total: number}} Figures
 * @typedef {{label: string, excess: number, count: number, without: number,
 *   example: Instance}} Cause
 * @typedef {{columns: number, cells: [number, number, number][], totals: [number, number][],
 *   lossy: number[]}} Heat
 * @typedef {Figures & {slow: number, threshold: number, excess: number, percent: number,
 *   percentile: number, notes: string[], causes: Cause[], heat: Heat, worst: Instance[],
 *   telling: {label: string, slow: number, all: number}[], slowMean: Part,
 *   typicalMean: Part}} Section
 * @typedef {{events: number, lost: number, unknownLosses: number, damaged: number, omitted: number,
 *   length: number, paths: string, whyEmpty: string, namesLeftOut: number,
 *   overview: (Figures & {section: number})[], sections: Section[]}} TraceReport
 * @typedef {{label: string, time: number, typical: number, children: Flame[]}} Flame
 * @typedef {Node | string} Content
 */

const ROW_HEIGHT = 22;
const ROWS_PER_OCTAVE = 4;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const report = /** @type {TraceReport} */ (JSON.parse(byId('data').textContent || ''));
const dialog = /** @type {HTMLDialogElement} */ (byId('instance'));

/** @type {(tag: string, className: string, ...content: Content[]) => HTMLElement} */
function make(tag, className, ...content) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...content);
  return element;
}

/** @type {(className: string, label: string, action: () => void) => HTMLElement} */
function button(className, label, action) {
  const element = make('button', className, label);
  element.addEventListener('click', action);
  return element;
}

/** Sets edges and sizes that are fractions of the parent's.
 * @type {(element: HTMLElement, fractions: Object<string, number>, title?: string) => HTMLElement} */
function place(element, fractions, title = '') {
  for (const [side, fraction] of Object.entries(fractions))
    element.style.setProperty(side, `${100 * fraction}%`);
  if (title)
    element.title = title;
  return element;
}

/** A heading that starts with # is that of a column of numbers.
 * @type {(headings: string[], rows: Content[][]) => HTMLElement} */
function table(headings, rows) {
  const classes = headings.map((heading) => (heading.startsWith('#') ? 'number' : ''));
  const head = headings.map((heading, n) => make('th', classes[n], heading.replace('#', '')));
  const body = rows.map((row) => make('tr', '', ...row.map((cell, n) => make('td', classes[n], cell))));
  return make('table', '', make('thead', '', make('tr', '', ...head)), make('tbody', '', ...body));
}

/** @param {number} time */
function duration(time) {
  /** @type {[number, string][]} */
  const units = [[1e9, 's'], [1e6, 'ms'], [1e3, 'µs']];
  const [size, unit] = units.find(([least]) => time >= least * 0.9995) || [1, 'ns'];
  return `${Number((time / size).toPrecision(3))} ${unit}`;
}

/** @param {number} number */
const count = (number) => number.toLocaleString('en');
/** @param {number} share */
const percent = (share) => `${Number((100 * share).toPrecision(share >= 0.995 ? 3 : 2))} %`;
/** @param {string} text */
const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;
/** @param {string} text */
const hint = (text) => make('p', 'faint', text);
/** @param {string[]} notes */
const showNotes = (notes) => notes.map((note) => make('p', /lost/.test(note) ? 'warning' : 'faint', sentence(note)));

/** @param {number} share */
function shareBar(share) {
  return make('span', '', make('span', 'share', place(make('span', ''), {width: share})),
    make('span', 'percent', percent(share)));
}

/** @type {Object<string, string>} */
const COLOURS = {
  span: 'where', thread: 'where', running: 'work', sample: 'work', own: 'work', preempted: 'cpu',
  runnable: 'cpu', throttled: 'cpu', lost: 'unknown', tracing: 'unknown',
};

/** @param {Instance} instance */
function timeline(instance) {
  const chart = make('div', 'boxes timed');
  chart.style.height = `${ROW_HEIGHT * (1 + Math.max(0, ...instance.timeline.map((box) => box.depth)))}px`;
  for (const box of instance.timeline) {
    const element = make('div', `box ${COLOURS[box.kind] || 'wait'}`, box.label);
    element.style.top = `${ROW_HEIGHT * box.depth}px`;
    chart.append(place(element, {left: box.start / instance.time, width: box.time / instance.time},
      `${box.label}: ${duration(box.time)}`));
  }
  for (const left of [0, 0.25, 0.5, 0.75, 1]) {
    const tick = place(make('span', 'tick x', duration(left * instance.time)), {left});
    tick.style.position = 'absolute';
    chart.append(tick);
  }
  return chart;
}

/** @param {Part} root */
function tree(root) {
  /** @type {{part: Part, depth: number}[]} */
  const lines = [];
  /** @type {(part: Part, depth: number) => void} */
  const add = (part, depth) => {
    lines.push({part, depth});
    for (const child of part.children) {
      if (child.time >= root.time / 200 || child.typical > root.typical / 10 || child.cause)
        add(child, depth + 1);
    }
  };
  add(root, 0);
  const result = table(['#This one', '#Typical', 'Where the time went'], lines.map(({part, depth}) => {
    const calls = part.calls > 1 ? ` ×${count(part.calls)}` : '';
    const label = make('div', '', part.label + calls + (part.guess ? ' (a guess)' : ''), ' ',
      make('span', 'faint', part.fields), part.cause ? ' ← the cause' : '');
    label.style.paddingLeft = `${depth}rem`;
    if (part.stack && part.kind === 'blocked')
      label.append(make('div', 'faint', part.stack.map((frame) => frame.name).join(' › ')));
    return [duration(part.time), part.typical ? duration(part.typical) : '–', label];
  }));
  result.querySelectorAll('tbody tr').forEach((row, n) => row.classList.toggle('cause', lines[n].part.cause));
  return result;
}

/** @param {Instance} instance */
function openInstance(instance) {
  const title = make('h2', '', instance.sentence);
  title.id = 'instance-title';
  const keys = [['where', 'a named step or a thread'], ['work', 'its own time, or running'],
    ['wait', 'waiting'], ['cpu', 'waiting for a CPU'], ['unknown', 'lost, or taken by tracing']];
  dialog.replaceChildren(
    button('close', 'Close', () => dialog.close()), title,
    hint(`It began at ${instance.start} in ${instance.thread}.`),
    make('h3', '', 'Timeline'),
    hint('Time runs to the right. Beneath a wait is what the other thread did meanwhile.'),
    timeline(instance), make('div', '', ...keys.map(([colour, text]) => make('span', `key ${colour}`, text))),
    make('h3', '', 'Beside a typical one'), tree(instance.tree), ...showNotes(instance.notes),
    make('h3', '', 'In a terminal'), make('code', '', instance.explain), make('code', '', instance.export));
  dialog.showModal();
}

/** The shortest duration of a row of the heat map.
 * @param {number} row */
const rowStart = (row) => 2 ** Math.floor(row / ROWS_PER_OCTAVE) * (1 + (row % ROWS_PER_OCTAVE) / ROWS_PER_OCTAVE);

/** The axis of durations, on which each step to the right or up is the same factor.
 * @param {Heat} heat */
function durationAxis(heat) {
  const rows = heat.totals.map((total) => total[0]);
  const first = Math.min(...rows) - 1;
  const size = Math.max(...rows) + 2 - first;
  /** @param {number} time */
  const position = (time) => {
    const octave = Math.floor(Math.log2(Math.max(time, ROWS_PER_OCTAVE)));
    return (ROWS_PER_OCTAVE * (octave + Math.max(0, time / 2 ** octave - 1)) - first) / size;
  };
  const steps = size > 40 ? [1] : size > 12 ? [1, 3] : [1, 1.5, 2, 3, 5, 7];
  const ticks = Array.from({length: 15}, (_, power) => steps.map((step) => step * 10 ** power)).flat()
    .filter((time) => time >= rowStart(first) && time <= rowStart(first + size));
  return {first, size, position, ticks};
}

/** @type {(height: number, label: string) => HTMLElement} */
function chartArea(height, label) {
  const chart = make('div', 'chart');
  chart.style.height = `${height}px`;
  chart.setAttribute('role', 'group');
  chart.setAttribute('aria-label', label);
  return chart;
}

/** @type {(section: Section, row: number) => string} */
const cellClass = (section, row) => (rowStart(row + 1) > section.threshold && rowStart(row) > section.median ? 'cell slow' : 'cell');
/** @type {(row: number, number: number) => string} */
const cellTitle = (row, number) => `${count(number)} took ${duration(rowStart(row))} to ${duration(rowStart(row + 1))}`;

/** @param {Section} section */
function histogram(section) {
  const axis = durationAxis(section.heat);
  const chart = chartArea(150, 'Histogram of durations');
  const {totals} = section.heat;
  const most = Math.max(...totals.map((total) => total[1]));
  /** @param {number} number */
  const height = (number) => Math.log(2 * number) / Math.log(2 * most);
  for (const [row, number] of totals) {
    chart.append(place(make('div', `${cellClass(section, row)} bar`),
      {left: (row - axis.first) / axis.size, width: 1 / axis.size, bottom: 0, height: height(number)},
      cellTitle(row, number)));
  }
  for (const time of axis.ticks)
    chart.append(place(make('span', 'tick x', duration(time)), {left: axis.position(time)}));
  for (let number = 1; number <= most; number *= 10)
    chart.append(place(make('span', 'tick y', count(number)), {bottom: height(number)}));
  return chart;
}

/** @param {Section} section */
function heatMap(section) {
  const {columns, cells, lossy} = section.heat;
  const axis = durationAxis(section.heat);
  const chart = chartArea(240, 'Durations over time');
  const most = Math.max(...cells.map((cell) => cell[2]));
  for (const column of lossy)
    chart.append(place(make('div', 'loss'), {left: column / columns, width: 1 / columns, height: 1}, 'Events were lost here'));
  for (const [column, row, number] of cells) {
    const cell = make('div', cellClass(section, row));
    cell.style.opacity = String(0.4 + 0.6 * Math.log(number) / Math.log(most + 1));
    chart.append(place(cell, {left: column / columns, width: 1 / columns,
      bottom: (row - axis.first) / axis.size, height: 1 / axis.size}, cellTitle(row, number)));
  }
  for (const time of axis.ticks)
    chart.append(place(make('span', 'tick y', duration(time)), {bottom: axis.position(time)}));
  for (const left of [0, 0.25, 0.5, 0.75, 1])
    chart.append(place(make('span', 'tick x', left ? duration(left * report.length) : 'start'), {left}));
  for (const instance of section.worst) {
    const dot = button('outlier', '', () => openInstance(instance));
    dot.setAttribute('aria-label', instance.sentence);
    dot.style.zIndex = String(section.worst.length - section.worst.indexOf(instance));
    chart.append(place(dot, {left: Math.max(0, instance.offset) / (report.length || 1),
      bottom: axis.position(instance.time)}, instance.sentence));
  }
  return chart;
}

/** Turns the stacks of samples into frames, which samples with the same callers share.
 * @type {(part: Part) => Flame} */
function flameOf(part) {
  /** @type {Flame} */
  const flame = {label: part.label, time: part.time, typical: part.typical, children: []};
  for (const child of part.children) {
    if (child.kind !== 'sample' || !child.stack) {
      if (child.kind !== 'sample' && (child.kind !== 'own' || part.children.length > 1))
        flame.children.push(flameOf(child));
      continue;
    }
    let caller = flame;
    for (const {name} of child.stack) {
      let callee = caller.children.find((known) => known.label === name);
      if (!callee)
        caller.children.push(callee = {label: name, time: 0, typical: 0, children: []});
      callee.time += child.time;
      callee.typical += child.typical;
      caller = callee;
    }
  }
  return flame;
}

/** @type {(root: Flame, compares: boolean) => HTMLElement} */
function flameGraph(root, compares) {
  const chart = make('div', 'boxes flame');
  /** @param {Flame[]} path from the root to the box that fills the width */
  const zoom = (path) => {
    const focus = path[path.length - 1];
    let rows = 0;
    /** @type {(trail: Flame[], left: number) => void} */
    const draw = (trail, left) => {
      const flame = trail[trail.length - 1];
      const width = Math.min(1, flame.time / (focus.time || 1));
      const grew = compares && flame.time > 2 * flame.typical;
      const box = button(`box ${grew ? 'grew' : 'where'}`, `${flame.label} · ${duration(flame.time)}`, () => {
        zoom(trail);
        /** @type {HTMLElement} */ (chart.children[trail.length - 1]).focus();
      });
      box.style.top = `${ROW_HEIGHT * (trail.length - 1)}px`;
      box.tabIndex = width < 0.05 ? -1 : 0;
      rows = Math.max(rows, trail.length);
      chart.append(place(box, {left, width},
        `${flame.label}: ${duration(flame.time)}${compares ? `, typically ${duration(flame.typical)}` : ''}`));
      for (const child of trail.length < path.length ? [path[trail.length]] : flame.children) {
        draw([...trail, child], left);
        left += child.time / (focus.time || 1);
      }
    };
    chart.replaceChildren();
    draw([root], 0);
    chart.style.height = `${ROW_HEIGHT * rows}px`;
  };
  zoom([root]);
  return chart;
}

/** @param {Section} section */
function causes(section) {
  if (section.causes.length === 0)
    return [];
  const p = `p${section.percent}`;
  return [
    hint('Each share is of the time by which the slow ones exceed the median. Choose a cause to see an example.'),
    table(['Cause', '#Share', '#Slow ones hit', `#${p} without it`], section.causes.map((cause) => [
      button('link', cause.label, () => openInstance(cause.example)),
      shareBar(cause.excess / (section.excess || 1)), count(cause.count), `about ${duration(cause.without)}`])),
    hint(`The last column is an estimate. As it is, ${p} is ${duration(section.percentile)}.`),
  ];
}

/** @param {Section} section */
function showSection(section) {
  const figures = [[count(section.count), 'were measured'], [duration(section.median), 'median: half were faster'],
    [duration(section.p99), 'p99: 99 in 100 were faster'], [duration(section.max), 'the slowest']];
  return [
    make('div', 'figures', ...figures.map(([figure, words]) => make('div', '', make('b', '', figure), words))),
    make('h2', '', 'Why the slow ones were slow'),
    make('p', 'lead', `“Slow” here means the slowest ${percent(section.slow / section.count)}: ` +
      `${count(section.slow)} that took ${duration(section.threshold)} or more.`),
    ...causes(section), ...showNotes(section.notes),
    make('h2', '', 'What sets them apart'),
    section.telling.length === 0 ? hint('No field, host, process or period does, beyond chance.') :
      table(['They tend to have', '#Of the slow', '#Of all'],
        section.telling.map((trait) => [trait.label, shareBar(trait.slow), shareBar(trait.all)])),
    make('h2', '', 'How long they took'),
    hint('Each bar counts those of about one duration, and the slow are orange. Both axes are logarithmic.'),
    histogram(section),
    make('h2', '', 'When they happened'),
    hint('Time runs to the right, slower is higher, and a stronger colour means more. Choose a dot to open one of the slowest.' +
      (section.heat.lossy.length ? ' Events were lost where it is hatched.' : '')),
    heatMap(section),
    make('h2', '', 'Where the time goes'),
    hint('A box is as wide as its share of the time, with its parts beneath it. Orange parts take over twice their typical time. Choose a box to zoom in, and the top one to zoom out.'),
    make('h3', '', 'A slow one, on average'), flameGraph(flameOf(section.slowMean), true),
    make('h3', '', 'A typical one'), flameGraph(flameOf(section.typicalMean), false),
    make('h2', '', 'The slowest'),
    table(['#Began after', 'What happened'], section.worst.map((instance) => [
      duration(Math.max(0, instance.offset)), button('link', instance.sentence, () => openInstance(instance))])),
  ];
}

/** @type {(label: string, target: string) => HTMLElement} */
function link(label, target) {
  const element = make('a', '', label);
  element.setAttribute('href', `#${target}`);
  return element;
}

function showOverview() {
  const rows = report.overview.length ? report.overview : report.sections.map((figures, section) => ({...figures, section}));
  const listed = rows.some((row) => row.section < 0) || report.namesLeftOut > 0;
  return [
    make('p', 'lead', 'Each row is a step that the program timed. Choose one to see why its slowest runs were slow.'),
    table(['Name', 'Kind', '#Count', '#Median', '#p99', '#Slowest', '#Total'], rows.map((row) => [
      row.section < 0 ? row.name : link(row.name, String(row.section)), row.kind, count(row.count),
      ...[row.median, row.p99, row.max, row.total].map(duration)])),
    hint('Half are faster than the median, and 99 in 100 are faster than p99.' +
      (report.namesLeftOut ? ` ${count(report.namesLeftOut)} more names are not listed.` : '') +
      (listed ? ' For a name without a link, run tracebus report with --name.' : '')),
  ];
}

function warnings() {
  const texts = [];
  if (report.lost || report.unknownLosses) {
    texts.push(`${report.unknownLosses ? 'More than ' : ''}${count(report.lost)} events were lost while this was recorded. ` +
      'Requests that lost their begin or end are missing here, and they may have been the slowest. A larger --ring-size would have kept more.');
  }
  if (report.damaged)
    texts.push(`${count(report.damaged)} blocks of the trace are damaged, and their events are missing.`);
  if (report.omitted)
    texts.push('This trace was recorded with --keep-slow, so only the requests that were kept can be explained or placed in time.');
  return texts.map((text) => make('p', 'warning', text));
}

function show() {
  const hasOverview = report.overview.length > 0 || report.sections.length > 1;
  const section = report.sections[hasOverview ? parseInt(location.hash.slice(1), 10) : 0];
  const title = make('h1', '', section ? `Latency of ${section.name}` : 'Latency report');
  document.title = `${title.textContent} – tracebus`;
  title.tabIndex = -1;
  dialog.close();
  byId('page').replaceChildren(
    section && hasOverview ? link('← All names', 'all') : '', title,
    hint(`From the trace ${report.paths}: ${count(report.events)} events in ${duration(report.length)}.`),
    ...warnings(),
    ...(report.whyEmpty ? [make('p', 'lead', `There is nothing to show: ${report.whyEmpty}.`)] :
      section ? showSection(section) : showOverview()));
  title.focus();
}

dialog.addEventListener('click', (event) => {
  const {left, right, top, bottom} = dialog.getBoundingClientRect();
  const outside = event.clientX < left || event.clientX > right || event.clientY < top || event.clientY > bottom;
  if (event.target === dialog && outside)
    dialog.close();
});
window.addEventListener('hashchange', show);
show();
