const HINTS = {
  move: "Drag to move the line, or the photo at 100%. Double-click to zoom.",
  protect: "Paint over what is not rain. Those pixels keep their original values.",
  restore: "Paint over a protected area to remove its rain again.",
};
const ARROW_STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const BRUSH_VALUES = { protect: 0, restore: 255 };

const elements = Object.fromEntries([...document.querySelectorAll("[id]")].map(element => [element.id, element]));
const { stage, canvas } = elements;
const photos = [...elements.photos.children].map(button => {
  const { width, height, left, top, linear, strength } = button.dataset;
  return {
    button, size: [+width, +height], cropOrigin: [+left, +top], isLinear: linear === "True",
    strength: +strength, strokes: [], undoneStrokes: [], savedStroke: undefined,
  };
});
// `cursor` and the values of `pointers` are in CSS pixels of the stage; `split` is a fraction of its width.
const state = { view: "split", tool: "move", isZoomed: false, showOverlay: false, split: 0.5, cursor: null };
const pointers = new Map();
let photo, viewer, activeStroke, isDraggingDivider, frameRequest;

const isUnsaved = ({ strokes, savedStroke }) => strokes.at(-1) !== savedStroke;
const hasMask = ({ strokes, savedStroke, button }) => Boolean(strokes.length || savedStroke || button.dataset.maskUrl);
const toPhotoPoint = point => viewer.convertPoint(point.map(value => value * devicePixelRatio));

function loadImages(urls) {
  return Promise.all(urls.split(" ").filter(Boolean).map(src => new Promise((onload, onerror) => {
    const image = Object.assign(new Image(), { onload: () => onload(image), onerror, src });
  })));
}

/** Show `photos[index]`. Only its images are decoded, so memory does not grow with the photo count. */
async function selectPhoto(index) {
  const selected = photos[clamp(index, 0, photos.length - 1)], { button } = selected;
  if (selected === photo) return;
  const hadFocus = elements.photos.contains(document.activeElement);
  if (photo) Object.assign(photo.button, { ariaCurrent: null, tabIndex: -1 });
  Object.assign(button, { ariaCurrent: true, tabIndex: 0 }).scrollIntoView({ block: "nearest", inline: "nearest" });
  if (hadFocus) button.focus();
  [photo, viewer, activeStroke] = [selected, null, null];
  updateState();
  const { cropUrls, overviewUrls, maskUrl } = button.dataset;
  const [crops, overviews, [savedMask]] = await Promise.all([cropUrls, overviewUrls, maskUrl].map(loadImages));
  if (photo !== selected) return;
  photo.centre ??= [crops[0].width, crops[0].height].map((side, axis) => photo.cropOrigin[axis] + side / 2);
  viewer = new Viewer(canvas, photo, crops, overviews, new Mask(...photo.size, savedMask));
  viewer.mask.replayStrokes(photo.strokes);
  viewer.updateLayout(state.isZoomed);
  updateState();
}

/** Assign `changes` to `state`, update the controls now, and draw the photo at the next frame. */
function updateState(changes) {
  Object.assign(state, changes);
  const { button, strength } = photo, { command, maskName, maskArgument } = button.dataset;
  for (const name of ["view", "tool"]) {
    for (const option of document.querySelectorAll(`button[data-${name}]`)) option.ariaPressed = option.dataset[name] === state[name];
  }
  elements.zoom.ariaPressed = stage.dataset.zoomed = state.isZoomed;
  elements.overlay.ariaPressed = state.showOverlay;
  stage.dataset.painting = state.tool !== "move";
  elements.name.textContent = button.title;
  const position = photos.length > 1 ? [`${photos.indexOf(photo) + 1} of ${photos.length}`] : [];
  elements.details.textContent = [...position, photo.size.join(" × "), button.querySelector(".summary").textContent].join(" · ");
  elements.strength.value = strength;
  elements["strength-value"].value = strength.toFixed(2);
  elements.hint.textContent = HINTS[state.tool];
  elements.undo.disabled = !photo.strokes.length;
  elements.redo.disabled = !photo.undoneStrokes.length;
  elements.save.disabled = !hasMask(photo);
  if (hasMask(photo)) button.dataset.status = isUnsaved(photo) ? "unsaved" : "mask";
  else delete button.dataset.status;
  const instructions = photo.strokes.length || photo.savedStroke
    ? `${isUnsaved(photo) ? "Save" : "Downloaded. Put"} ${maskName} beside the photo, then run:`
    : "Run this where you made the page:";
  if (elements.instructions.textContent !== instructions) elements.instructions.textContent = instructions;
  showCommand(command + (hasMask(photo) ? ` --mask ${maskArgument}` : "") + (strength === 1 ? "" : ` --strength ${strength}`));
  elements.copy.textContent = "Copy command";
  elements.divider.hidden = state.view !== "split";
  elements.divider.style.left = `${100 * state.split}%`;
  moveCursor(state.cursor);
  stage.ariaBusy = true;
  frameRequest ??= requestAnimationFrame(drawFrame);
}

/** Show `text` with each word in a span, so that no line ends at the hyphens of a flag. */
function showCommand(text) {
  const createSpan = textContent => Object.assign(document.createElement("span"), { textContent });
  elements.command.replaceChildren(...text.split(/( )/).map(part => part === " " ? part : createSpan(part)));
}

function drawFrame() {
  frameRequest = null;
  if (!viewer) return;
  const { view } = state, showRemoved = view === "removed";
  viewer.updateLayout(state.isZoomed);
  viewer.drawPhoto({
    splitColumn: canvas.width * ({ before: 1, split: state.split }[view] ?? 0),
    showRemoved,
    showOverlay: state.showOverlay || Boolean(activeStroke && pointers.size),
  });
  elements.notice.textContent = [
    showRemoved && `What is removed, ${REMOVED_GAIN} times brighter.`,
    viewer.isReduced && "Full resolution only where most changed. Compare fewer photos to get more.",
  ].filter(Boolean).join(" ");
  stage.ariaBusy = false;
}

function moveCursor(point) {
  state.cursor = point;
  const [x, y] = point ?? [stage.clientWidth / 2, stage.clientHeight / 2];
  Object.assign(elements.cursor.style, { left: `${x}px`, top: `${y}px`, width: `${elements.size.value}px` });
  return [x, y];
}

/** Extend the active stroke to the stage's `point`, or start a stroke there. */
function paintPoint(point) {
  const photoPoint = toPhotoPoint(point);
  if (!activeStroke) {
    activeStroke = { value: BRUSH_VALUES[state.tool], radius: elements.size.value / 2 * devicePixelRatio / viewer.scale, points: [] };
    photo.strokes.push(activeStroke);
    photo.undoneStrokes = [];
  }
  viewer.mask.paintSegment(activeStroke, activeStroke.points.push(photoPoint) - 1);
  updateState();
}

/** Move the last stroke of `source`, if any, to `target`. */
function moveStroke(source, target) {
  target.push(...source.splice(-1));
  activeStroke = null;
  viewer?.mask.replayStrokes(photo.strokes);
  updateState();
}

/** Move the 100% view by `distance`, in CSS pixels. */
function panView(distance) {
  if (!state.isZoomed || !viewer) return;
  photo.centre = photo.centre.map((value, axis) => value + distance[axis] * devicePixelRatio);
  updateState();
}

function getStagePoint(event) {
  const box = stage.getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

function handlePointerMove(event) {
  const point = moveCursor(getStagePoint(event)), previous = pointers.get(event.pointerId);
  if (!previous || !viewer) return;
  pointers.set(event.pointerId, point);
  if (activeStroke) paintPoint(point);
  else if (isDraggingDivider) updateState({ split: clamp(point[0] / stage.clientWidth, 0, 1) });
  else panView(previous.map((value, axis) => (value - point[axis]) / pointers.size));
}

stage.onpointerdown = event => {
  if (!viewer || event.button > 1) return;
  const point = getStagePoint(event), isPrimary = !pointers.size && !event.button;
  if (activeStroke && pointers.size) moveStroke(photo.strokes, []);  // a second finger starts a pan
  activeStroke = null;
  stage.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, point);
  isDraggingDivider = isPrimary && state.view === "split" && (event.target === elements.divider || (state.tool === "move" && !state.isZoomed));
  if (isDraggingDivider) handlePointerMove(event);
  else if (isPrimary && state.tool !== "move") paintPoint(point);
};
stage.onpointermove = handlePointerMove;
stage.onlostpointercapture = event => {
  pointers.delete(event.pointerId);
  activeStroke = null;
  updateState();
};
stage.ondblclick = event => {
  if (state.tool !== "move" || !viewer) return;
  photo.centre = toPhotoPoint(getStagePoint(event));
  updateState({ isZoomed: !state.isZoomed, split: 0.5 });
};
stage.addEventListener("wheel", event => {
  if (!state.isZoomed || event.ctrlKey) return;
  event.preventDefault();
  panView([event.deltaX, event.deltaY]);
}, { passive: false });

stage.onkeydown = event => {
  const direction = event.key === " " ? [0, 0] : ARROW_STEPS[event.key];
  if (!direction || !viewer || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (state.tool === "move") {
    if (state.isZoomed && !event.shiftKey) panView(direction.map(sign => 80 * sign));
    else updateState({ split: clamp(state.split + 0.05 * direction[0], 0, 1) });
    return;
  }
  const isPainting = event.shiftKey || event.key === " ", start = moveCursor(state.cursor);
  if (isPainting) paintPoint(start);
  const target = start.map((value, axis) => value + direction[axis] * Math.max(elements.size.value / 4, 2));
  const end = moveCursor([clamp(target[0], 0, stage.clientWidth), clamp(target[1], 0, stage.clientHeight)]);
  panView(target.map((value, axis) => value - end[axis]));
  viewer.updateLayout(state.isZoomed);
  if (isPainting) paintPoint(end);
  if (!event.shiftKey) activeStroke = null;
};
elements.photos.onkeydown = event => {
  const [x, y] = ARROW_STEPS[event.key] ?? [0, 0];
  const index = { Home: 0, End: photos.length - 1 }[event.key] ?? photos.indexOf(photo) + x + y;
  if (index === photos.indexOf(photo) || event.altKey) return;
  event.preventDefault();
  selectPhoto(index);
};
addEventListener("keyup", event => { if (event.key === "Shift" && !pointers.size) activeStroke = null; });
addEventListener("keydown", event => {
  const key = event.key.toLowerCase();
  if (key === "[" || key === "]") {  // some layouts type these with AltGr
    if (event.metaKey) return;
    elements.size.stepUp(key === "]" ? 1 : -1);
    moveCursor(state.cursor);
  } else if (event.ctrlKey || event.metaKey) {
    if (key !== "z" && key !== "y") return;
    elements[key === "y" || event.shiftKey ? "redo" : "undo"].click();
  } else if (key === "pageup" || key === "pagedown") {
    selectPhoto(photos.indexOf(photo) + (key === "pageup" ? -1 : 1));
  } else {
    const button = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
    if (!button || event.altKey) return;
    button.click();
    if (button.dataset.tool) stage.focus();
  }
  event.preventDefault();
});

photos.forEach(({ button }, index) => { button.onclick = () => selectPhoto(index); });
for (const button of document.querySelectorAll("[data-key]")) {
  const { view, tool, key } = button.dataset;
  button.title = `Key: ${button.ariaKeyShortcuts = key.toUpperCase()}`;
  if (view) button.onclick = () => updateState({ view });
  // A stroke shows only where the result does.
  if (tool) button.onclick = () => updateState({ tool, view: tool === "move" || state.view === "removed" ? state.view : "after" });
}
elements.zoom.onclick = () => updateState({ isZoomed: !state.isZoomed });
elements.overlay.onclick = () => updateState({ showOverlay: !state.showOverlay });
elements.size.oninput = () => moveCursor(state.cursor);
elements.strength.oninput = () => {
  photo.strength = elements.strength.valueAsNumber;
  updateState({ view: state.view === "before" ? "after" : state.view });
};
elements.undo.onclick = () => moveStroke(photo.strokes, photo.undoneStrokes);
elements.redo.onclick = () => moveStroke(photo.undoneStrokes, photo.strokes);
elements["protect-all"].onclick = () => {
  photo.undoneStrokes = [];
  moveStroke([{ value: BRUSH_VALUES.protect, points: [] }], photo.strokes);
};
elements.save.onclick = async () => {
  if (!viewer) return;
  const savedPhoto = photo, lastStroke = photo.strokes.at(-1);
  const href = URL.createObjectURL(await viewer.mask.encodePng(elements.save.dataset.keyword, photo.button.dataset.kind));
  Object.assign(document.createElement("a"), { href, download: savedPhoto.button.dataset.maskName }).click();
  savedPhoto.savedStroke = lastStroke;
  updateState();
};
elements.copy.onclick = async () => {
  getSelection().selectAllChildren(elements.command);  // for Ctrl+C, where the clipboard is blocked
  await navigator.clipboard.writeText(elements.command.textContent);
  elements.copy.textContent = "Copied";
};
addEventListener("beforeunload", event => { if (photos.some(isUnsaved)) event.preventDefault(); });

// One pixel of the canvas is one pixel of the screen, whatever its density.
function resizeCanvas() {
  const [width, height] = [stage.clientWidth, stage.clientHeight].map(side => Math.max(Math.floor(side * devicePixelRatio), 1));
  Object.assign(canvas, { width, height });
  Object.assign(canvas.style, { width: `${width / devicePixelRatio}px`, height: `${height / devicePixelRatio}px` });
  updateState();
}
selectPhoto(0);
new ResizeObserver(resizeCanvas).observe(stage);
addEventListener("resize", resizeCanvas);
