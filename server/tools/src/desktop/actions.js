// JavaScript for Automation, run by osascript. Its one argument is the call, as JSON.
/* global Application */

const MAX_ELEMENTS = 400;
const MAX_DEPTH = 12;
/** @type {Record<string, number>} */
const KEY_CODES = { return: 36, enter: 36, tab: 48, space: 49, delete: 51, escape: 53, home: 115, pageup: 116, end: 119, pagedown: 121, left: 123, right: 124, down: 125, up: 126 };

/**
 * @param {any} element
 * @param {string} property
 */
function read(element, property) {
  try {
    return element[property]();
  } catch {
    return null;
  }
}

/**
 * @param {any} element
 * @param {number[]} path
 * @param {string[]} lines
 */
function describe(element, path, lines) {
  const children = path.length < MAX_DEPTH ? read(element, "uiElements") || [] : [];
  for (let nth = 0; nth < children.length && lines.length < MAX_ELEMENTS; nth++) {
    const [child, place] = [children[nth], [...path, nth]];
    const words = ["name", "description", "value"].map((it) => read(child, it)).filter((it) => it !== null && it !== "");
    lines.push([place.join("."), read(child, "role"), ...words.map((it) => JSON.stringify(String(it).slice(0, 200)))].join(" "));
    describe(child, place, lines);
  }
}

/** @param {string[]} argv */
// oxlint-disable-next-line no-unused-vars
function run(argv) {
  const { action, app, element, text, modifiers } = JSON.parse(argv[0]);
  // @ts-expect-error osascript defines it.
  const events = Application("System Events");
  const target = events.processes.byName(app);
  if (action === "tree") {
    /** @type {string[]} */
    const lines = [];
    target.name();
    describe(target, [], lines);
    return lines.join("\n") + (lines.length < MAX_ELEMENTS ? "" : `\n[Cut at ${MAX_ELEMENTS} elements.]`);
  }
  target.frontmost = true;
  const using = modifiers.map((/** @type {string} */ it) => `${it} down`);
  if (action === "click") {
    events.click(element.split(".").reduce((/** @type {any} */ it, /** @type {string} */ nth) => it.uiElements[Number(nth)], target));
  } else if (action === "key" && Object.hasOwn(KEY_CODES, text)) {
    events.keyCode(KEY_CODES[text], { using });
  } else if (action === "key" && [...text].length !== 1) {
    throw new Error(`A key is one character, or one of: ${Object.keys(KEY_CODES).join(", ")}`);
  } else {
    events.keystroke(text, { using });
  }
  return "Done.";
}
