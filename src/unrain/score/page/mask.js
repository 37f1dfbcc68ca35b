const MAX_MASK_PIXELS = 16e6;  // the largest canvas that every browser can encode
const HARD_FRACTION = 0.7;  // of a brush's radius; beyond it, the stroke fades out
const PNG_HEADER_SIZE = 33;  // bytes of signature and IHDR
const CRC32_POLYNOMIAL = 0xedb88320;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function createContext(width, height) {
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  return canvas.getContext("2d", { willReadFrequently: true });
}

function computeCrc32(bytes) {
  let crc = ~0;
  for (const byte of bytes) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? CRC32_POLYNOMIAL : 0);
  }
  return ~crc;
}

/** Return the PNG tEXt chunk of the ASCII strings `keyword` and `text`. */
function buildTextChunk(keyword, text) {
  const content = new TextEncoder().encode(`tEXt${keyword}\0${text}`);
  const chunk = new Uint8Array(content.length + 8), view = new DataView(chunk.buffer);
  view.setUint32(0, content.length - 4);
  chunk.set(content, 4);
  view.setInt32(content.length + 4, computeCrc32(content));
  return chunk;
}

/** The 8-bit mask of one photo: 0 keeps a pixel, and 255 removes its rain. */
class Mask {
  /** `savedImage`, if any, is the mask that strokes are painted over. */
  constructor(photoWidth, photoHeight, savedImage) {
    const divisor = Math.ceil(Math.sqrt(photoWidth * photoHeight / MAX_MASK_PIXELS));
    this.width = Math.ceil(photoWidth / divisor);
    this.height = Math.ceil(photoHeight / divisor);
    this.scale = [this.width / photoWidth, this.height / photoHeight];
    this.savedValues = new Uint8Array(this.width * this.height).fill(255);
    if (savedImage) {
      const context = createContext(this.width, this.height);
      context.imageSmoothingEnabled = savedImage.width > this.width;  // as the library scales it
      context.drawImage(savedImage, 0, 0, this.width, this.height);
      const { data } = context.getImageData(0, 0, this.width, this.height);
      for (let index = 0; index < this.savedValues.length; index++) this.savedValues[index] = data[4 * index];
    }
  }

  /** Compute `values` from the saved mask and `strokes`. A stroke without points covers everything. */
  replayStrokes(strokes) {
    this.values = this.savedValues.slice();
    for (const stroke of strokes) {
      if (!stroke.points.length) this.values.fill(stroke.value);
      stroke.points.forEach((_, index) => this.paintSegment(stroke, index));
    }
  }

  /** Paint the part of `stroke` that ends at its point `index`. Its units are the photo's pixels. */
  paintSegment(stroke, index) {
    const [[x0, y0], [x1, y1]] = [Math.max(index - 1, 0), index].map(i => stroke.points[i].map((value, axis) => value * this.scale[axis]));
    const radius = Math.max(stroke.radius * this.scale[0], 1.5), { values, width } = this;
    const dx = x1 - x0, dy = y1 - y0, squaredLength = dx * dx + dy * dy || 1;
    const left = Math.max(Math.floor(Math.min(x0, x1) - radius), 0), right = Math.min(Math.max(x0, x1) + radius, width);
    const top = Math.max(Math.floor(Math.min(y0, y1) - radius), 0), bottom = Math.min(Math.max(y0, y1) + radius, this.height);
    for (let y = top; y < bottom; y++) {
      for (let x = left, offset = y * width + left; x < right; x++, offset++) {
        if (values[offset] === stroke.value) continue;
        const u = x + 0.5 - x0, v = y + 0.5 - y0, t = clamp((u * dx + v * dy) / squaredLength, 0, 1);
        const distance = Math.sqrt((u - t * dx) ** 2 + (v - t * dy) ** 2);
        const coverage = Math.round(255 * clamp((1 - distance / radius) / (1 - HARD_FRACTION), 0, 1));
        values[offset] = stroke.value ? Math.max(values[offset], coverage) : Math.min(values[offset], 255 - coverage);
      }
    }
  }

  /** Return a promise of the mask as a PNG blob, with `text` under `keyword`. */
  async encodePng(keyword, text) {
    const context = createContext(this.width, this.height), image = context.createImageData(this.width, this.height);
    const pixels = new Uint32Array(image.data.buffer);
    for (let index = 0; index < pixels.length; index++) pixels[index] = 0xff000000 | 0x010101 * this.values[index];
    context.putImageData(image, 0, 0);
    const png = await new Promise(resolve => context.canvas.toBlob(resolve));
    return new Blob([png.slice(0, PNG_HEADER_SIZE), buildTextChunk(keyword, text), png.slice(PNG_HEADER_SIZE)], { type: png.type });
  }
}

