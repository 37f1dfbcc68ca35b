const REMOVED_GAIN = 3;
const OVERLAY_COLOUR = [255, 90, 70], OVERLAY_OPACITY = 0.3;
const LINEAR_LEVELS = 65535;
const SRGB_TO_LINEAR = Float32Array.from({ length: 256 }, (_, level) => {
  const value = level / 255;
  return LINEAR_LEVELS * (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
});
const LINEAR_TO_SRGB = Uint8Array.from({ length: LINEAR_LEVELS + 1 }, (_, level) => {
  const value = level / LINEAR_LEVELS;
  return Math.round(255 * (value <= 0.0031308 ? 12.92 * value : 1.055 * value ** (1 / 2.4) - 0.055));
});

/** Return a sample at `strength`, given its values at strengths 0 and 1, and its `limit` at 2. */
function interpolateSample(before, after, limit, strength) {
  const value = before + strength * (after - before);
  return strength <= 1 ? value : clamp(value, Math.min(after, limit), Math.max(after, limit));
}

/** Draws one photo into `canvas`, whose pixels are those of the screen. */
class Viewer {
  /** `crops` and `overviews` are images at strengths 0, 1 and 2; a dry photo has only the first. */
  constructor(canvas, photo, crops, overviews, mask) {
    Object.assign(this, { canvas, photo, crops, overviews, mask });
  }

  /** Fit the photo to the canvas; or if `isZoomed`, show it at 100% around `photo.centre`. */
  updateLayout(isZoomed) {
    const { photo, canvas } = this, view = [canvas.width, canvas.height];
    this.scale = isZoomed ? 1 : Math.min(...view.map((side, axis) => side / photo.size[axis]));
    const extent = photo.size.map(side => Math.max(Math.round(side * this.scale), 1));
    this.size = extent.map((side, axis) => Math.min(side, view[axis]));
    this.margin = view.map((side, axis) => Math.floor((side - this.size[axis]) / 2));
    if (isZoomed) photo.centre = photo.centre.map((value, axis) => clamp(value, this.size[axis] / 2, extent[axis] - this.size[axis] / 2));
    this.offset = photo.centre.map((value, axis) => isZoomed ? Math.round(value - this.size[axis] / 2) : 0);
    const key = String([this.size, this.offset, this.scale]);
    if (key === this.layoutKey) return;
    this.layoutKey = key;
    const context = createContext(...this.size);
    context.imageSmoothingQuality = "high";
    context.translate(-this.offset[0], -this.offset[1]);
    this.layers = this.crops.map((crop, index) => {
      const overview = this.overviews[index];
      if (overview || !isZoomed) context.drawImage(overview ?? crop, 0, 0, ...extent);
      if (isZoomed) context.drawImage(crop, ...photo.cropOrigin);
      return context.getImageData(0, 0, ...this.size).data;
    });
    this.isReduced = isZoomed && [this.crops[0].width, this.crops[0].height].some((side, axis) => {
      const start = this.offset[axis] - photo.cropOrigin[axis];
      return start < 0 || start + this.size[axis] > side;
    });
  }

  /** Return the photo's coordinates of `point`, which is in pixels of the canvas. */
  convertPoint(point) {
    return point.map((value, axis) => (value - this.margin[axis] + this.offset[axis]) / this.scale);
  }

  /** Draw the photo unchanged left of the canvas column `splitColumn`, and derained right of it. */
  drawPhoto({ splitColumn, showRemoved, showOverlay }) {
    const [width, height] = this.size, { mask, photo: { strength, isLinear } } = this;
    const [before, after = before, limit = before] = this.layers;
    const image = new ImageData(before.slice(), width, height), { data } = image;
    const [maskColumns, maskRows] = [mask.width, mask.height].map((count, axis) => Int32Array.from(
      { length: this.size[axis] },
      (_, index) => Math.min((index + this.offset[axis] + 0.5) / this.scale * mask.scale[axis], count - 1)));
    const firstColumn = clamp(Math.round(splitColumn) - this.margin[0], 0, width);
    for (let y = 0; y < height; y++) {
      for (let x = firstColumn; x < width; x++) {
        const weight = mask.values[maskRows[y] * mask.width + maskColumns[x]] / 255;
        const opacity = showOverlay ? OVERLAY_OPACITY * (1 - weight) : 0;
        for (let channel = 0, i = 4 * (y * width + x); channel < 3; channel++, i++) {
          let value = before[i];
          // A RAW photo's rain is subtracted in linear light.
          if (value !== after[i]) value = isLinear
            ? LINEAR_TO_SRGB[Math.round(interpolateSample(SRGB_TO_LINEAR[value], SRGB_TO_LINEAR[after[i]], SRGB_TO_LINEAR[limit[i]], weight * strength))]
            : interpolateSample(value, after[i], limit[i], weight * strength);
          if (showRemoved) value = REMOVED_GAIN * Math.abs(before[i] - value);
          data[i] = value + opacity * (OVERLAY_COLOUR[channel] - value);
        }
      }
    }
    const context = this.canvas.getContext("2d");
    context.clearRect(0, 0, this.canvas.width, this.canvas.height);
    context.putImageData(image, ...this.margin);
  }
}

