// Draws findings in an editor: squiggles from the front end, and the lines at which a run failed.
// A finding is {severity, message, hint, line, start, end}, as clmagic/notebook/underlines.py makes it.

import { element, packages, sentence } from "./host.js";

const { StateEffect, StateField } = packages["@codemirror/state"];
const { Decoration, EditorView, gutter, GutterMarker, hoverTooltip, tooltips } = packages["@codemirror/view"];

const setSquiggles = StateEffect.define();
const setFailures = StateEffect.define();

function underline(doc, finding) {
  const line = doc.line(finding.line);
  // Python counts characters, and JavaScript halves of them.
  const offset = (column) => line.from + [...line.text].slice(0, column).join("").length;
  const [from, to] = [offset(finding.start), offset(finding.end)];
  const mark = Decoration.mark({ class: `clmagic-squiggle clmagic-${finding.severity}`, finding });
  return from < to ? [mark.range(from, to)] : [];
}

function shade(doc, finding) {
  return Decoration.line({ class: "clmagic-failed" }).range(doc.line(finding.line).from);
}

function squigglesFor(doc, findings) {
  return Decoration.set(findings.flatMap((finding) => underline(doc, finding)), true);
}

function failuresFor(doc, findings) {
  return Decoration.set(findings.flatMap((finding) => [shade(doc, finding), ...underline(doc, finding)]), true);
}

/** Those on a line that is edited go at once. The others move with their text until the next answer. */
const squiggles = StateField.define({
  create: () => Decoration.none,
  update(marks, { changes, effects, newDoc }) {
    marks = marks.map(changes);
    changes.iterChangedRanges((_fromBefore, _toBefore, from, to) => {
      marks = marks.update({
        filterFrom: newDoc.lineAt(from).from,
        filterTo: newDoc.lineAt(to).to,
        filter: () => false,
      });
    });
    const effect = effects.findLast((each) => each.is(setSquiggles));
    return effect ? squigglesFor(newDoc, effect.value) : marks;
  },
  provide: (field) => EditorView.decorations.from(field),
});

const failures = StateField.define({
  create: () => Decoration.none,
  update(marks, { docChanged, effects, newDoc }) {
    const effect = effects.findLast((each) => each.is(setFailures));
    if (effect) return failuresFor(newDoc, effect.value);
    return docChanged ? Decoration.none : marks;
  },
  provide: (field) => EditorView.decorations.from(field),
});

function describe({ severity, message, hint }) {
  const remark = (kind, words) => element("div", "", element("b", `clmagic-${kind}`, kind), " ", ...sentence(words));
  return element("div", "", remark(severity, message), hint ? remark("hint", hint) : "");
}

function explain(view, position) {
  const found = new Map(); // by message, since the driver and the front end often say the same
  for (const field of [failures, squiggles]) {
    view.state.field(field).between(position, position, (from, to, { spec: { finding } }) => {
      if (finding) found.set(finding.message, { from, to, finding });
    });
  }
  if (!found.size) return null;
  const marks = [...found.values()];
  const dom = element("div", "clmagic-tooltip", ...marks.map(({ finding }) => describe(finding)));
  return { pos: marks[0].from, end: marks[0].to, create: () => ({ dom }) };
}

function takesMarksBack({ effects }) {
  return effects.some((each) => (each.is(setSquiggles) || each.is(setFailures)) && !each.value.length);
}

function show(view, field, effect, findings) {
  if (view && (findings.length || view.state.field(field, false)?.size)) {
    view.dispatch({ effects: effect.of(findings) });
  }
}

export const showSquiggles = (view, findings) => show(view, squiggles, setSquiggles, findings);
export const showFailures = (view, findings) => show(view, failures, setFailures, findings);

/** A dot beside a line that has findings, in the colour of the worst. Its title lists them. */
class Dot extends GutterMarker {
  constructor(findings) {
    super();
    this.severity = findings.some((each) => each.severity === "error") ? "error" : "warning";
    this.title = [...new Set(findings.map((each) => each.message))].join("\n");
  }

  eq(other) {
    return this.severity === other.severity && this.title === other.title;
  }

  toDOM() {
    return Object.assign(element("div", `clmagic-dot clmagic-${this.severity}`), { title: this.title });
  }
}

export const dots = gutter({
  class: "clmagic-gutter",
  lineMarker(view, line) {
    const findings = [];
    for (const field of [failures, squiggles]) {
      view.state.field(field).between(line.from, line.to, (_from, _to, { spec: { finding } }) => {
        if (finding) findings.push(finding);
      });
    }
    return findings.length ? new Dot(findings) : null;
  },
  lineMarkerChange: ({ startState, state }) =>
    [failures, squiggles].some((field) => startState.field(field, false) !== state.field(field)),
});

// A cell would cut off a tooltip that was inside it.
const tooltipLayer = element("div", "clmagic-tooltips");
globalThis.document.body.append(tooltipLayer);

export const marks = [squiggles, failures, hoverTooltip(explain, { hideOnChange: true, hideOn: takesMarksBack })];
export const tooltipsOutside = tooltips({ parent: tooltipLayer });
