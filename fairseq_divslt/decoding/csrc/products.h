// Matrix products that are made for few rows, where reading the weights costs as much as the arithmetic.
//
// A matrix is stored in *panels*: the weights of 8 to 64 outputs, input after input, so that they are read in one
// stream. A tile is the product of one panel with a few rows.

#include "kernels.h"

constexpr size_t kPanel = kVectors * LANES, kTileRows = kTiles.size(), kHugePage = 1 << 21;
constexpr size_t kBandTiles = 8;  // use a panel one after another, while their rows stay in the cache

enum Storage { kFloats, kHalves, kBytes, kStorages };

size_t parts(size_t count, size_t size) { return (count + size - 1) / size; }

// An array that starts at a cache line, or at a multiple of a larger `alignment`, and is not initialised.
template <class T>
struct Buffer : std::unique_ptr<T[], void (*)(void*)> {
  explicit Buffer(size_t count, size_t alignment = 64) : Buffer::unique_ptr(nullptr, std::free) {
    void* start;
    if (posix_memalign(&start, alignment, count * sizeof(T))) throw std::bad_alloc();
    this->reset((T*)start);
  }
};

// Returns room for weights, in a stretch of huge pages that matrices share: those are read a third faster in a virtual
// machine. A stretch is freed with the last of its matrices. The caller holds Python's lock.
std::shared_ptr<char[]> lasting(size_t bytes) {
  static std::weak_ptr<char[]> latest;
  static size_t size, used;
  auto stretch = latest.lock();
  if (!stretch || used + bytes > size) {
    size_t wanted = SHARED_PAGES ? std::max<size_t>(parts(bytes, kHugePage), SHARED_PAGES) * kHugePage : bytes;
    latest = stretch = Buffer<char>(wanted, kHugePage), size = wanted, used = 0;
#ifdef MADV_HUGEPAGE
    madvise(stretch.get(), size, MADV_HUGEPAGE);
#endif
  }
  return {stretch, &stretch[std::exchange(used, used + bytes)]};
}

// Calls `work` with each number below `count`. Threads share the calls if all their `steps` repay waking them.
template <class Work>
void parallel(size_t count, size_t steps, int threads, Work work) {
  if (threads < 2 || count < 2 || steps < 100000) {
    for (size_t n = 0; n < count; n++) work(n);
    return;
  }
  std::atomic<bool> lacks_memory = false;
#pragma omp parallel for num_threads(threads) schedule(static)
  for (size_t n = 0; n < count; n++) try {
      work(n);
    } catch (const std::bad_alloc&) {
      lacks_memory = true;
    }
  if (lacks_memory) throw std::bad_alloc();
}

std::atomic<size_t> bytes_read, products_made;  // in all linear layers so far, for the benchmarks

// A linear layer. A panel is made of *lines*, which hold one weight for each of its outputs. In 8 bits a line holds
// four for each, and every block's lines are followed by one line of scales.
struct Matrix {
  Storage storage;
  size_t outputs, inputs, panels = parts(outputs, kPanel), blocks = parts(inputs, kBlock);
  size_t lines = storage == kBytes ? blocks * (kBlock / 4 + 1) : inputs;
  size_t line_bytes = kPanel * (storage == kHalves ? 2 : 4), panel_bytes = lines * line_bytes;
  std::shared_ptr<char[]> weights = lasting(panels * panel_bytes);
  std::vector<float> bias;

  // `given` (outputs, inputs) has halves if the storage has, and else floats.
  template <class T>
  Matrix(Storage storage, const T* given, size_t outputs, size_t inputs)
      : storage(storage), outputs(outputs), inputs(inputs) {
    std::memset(&weights[(panels - 1) * panel_bytes], 0, panel_bytes);
    std::vector<Block> rounded(storage == kBytes ? blocks : 0);
    std::vector<T> words(lines);
    for (size_t output = 0; output < outputs; output++, given += inputs) {
      if (storage == kBytes) quantise((const float*)given, inputs, rounded.data());
      for (size_t n = 0; n < rounded.size(); n++) {
        for (int8_t& level : rounded[n].levels) level ^= kZero;
        std::memcpy(&words[n * (kBlock / 4 + 1)], &rounded[n], kBlock + 4);  // with its scale
      }
      T* place = (T*)&weights[output / kPanel * panel_bytes] + output % kPanel;
      for (size_t line = 0; line < lines; line++) place[line * kPanel] = storage == kBytes ? words[line] : given[line];
    }
  }

  // Writes the layer's output for the `rows` of x into y. If x `is_sparse`, as after a ReLU, the weights of its zeros
  // are not read: in a trained model that can be 19 in 20.
  void multiply(const float* x, size_t x_stride, size_t rows, float* y, size_t y_stride, int threads,
                bool is_sparse = false) const {
    size_t tiles = parts(rows, kTileRows), bands = parts(tiles, kBandTiles);
    auto first_row = [&](size_t tile) { return tile * rows / tiles; };
    is_sparse &= storage != kBytes;
    Buffer<Block> rounded(storage == kBytes ? rows * blocks : 0);
    Buffer<uint32_t> used(is_sparse ? tiles * (inputs + 1) : 0);
    std::vector<size_t> depths(tiles, inputs);
    parallel(storage == kBytes ? rows : 0, 8 * rows * inputs, threads,
             [&](size_t row) { quantise(x + row * x_stride, inputs, &rounded[row * blocks]); });
    parallel(is_sparse ? tiles : 0, 4 * rows * inputs, threads, [&](size_t tile) {
      size_t row = first_row(tile), count = first_row(tile + 1) - row;
      depths[tile] = used_inputs(x + row * x_stride, x_stride, count, inputs, &used[tile * (inputs + 1)]);
    });
    size_t mean_depth = rows ? std::accumulate(depths.begin(), depths.end(), size_t()) / tiles : 0;
    bytes_read += panels * panel_bytes / inputs * mean_depth, products_made += rows * outputs * mean_depth;
    parallel(bands * panels, (rows + 8) * inputs * outputs / 8, threads, [&](size_t task) {
      size_t band = task / panels, panel = task % panels, output = panel * kPanel;
      size_t first = band * tiles / bands, count = (band + 1) * tiles / bands - first;
      const char *own = &weights[panel * panel_bytes], *next = panel + 1 < panels ? own + panel_bytes : weights.get();
      for (size_t tile = first; tile < first + count; tile++) {
        size_t row = first_row(tile);
        // Each tile fetches its share of the next panel, so that memory is read all through the arithmetic.
        const char* ahead = count > 1 ? next + (tile - first) * panel_bytes / count : own + 4096;
        Tile t = {x + row * x_stride, x_stride, depths[tile], nullptr, own, ahead, line_bytes, line_bytes / count,
                  bias.empty() ? nullptr : &bias[output], y + row * y_stride + output, y_stride, outputs - output};
        if (storage == kBytes) t.x = &rounded[row * blocks], t.x_stride = t.depth = blocks;
        if (is_sparse) t.inputs = &used[tile * (inputs + 1)];
        if (depths[tile] < inputs * 3 / 4) t.ahead = next, t.ahead_stride = line_bytes;
        kTiles[first_row(tile + 1) - row - 1][storage](t);
      }
    });
  }
};

// Multiplies up to six `rows` with a plain array of floats (depth, outputs), which is read in whole registers.
void multiply_plain(const float* x, size_t x_stride, size_t rows, size_t depth, const float* array, size_t stride,
                    size_t outputs, float* y, size_t y_stride) {
  for (size_t at = 0; at < outputs;) {
    bool is_wide = at + kPanel < outputs + LANES;
    const char* own = (const char*)(array + at);
    const char* ahead = own + (outputs > depth ? 4 * kPanel : 64 * stride);  // along the longer side
    Tile t = {x, x_stride, depth, nullptr, own, ahead, 4 * stride, 4 * stride, nullptr, y + at, y_stride, outputs - at};
    kTiles[rows - 1][is_wide ? kFloats : kStorages](t);
    at += is_wide ? kPanel : LANES;
  }
}
