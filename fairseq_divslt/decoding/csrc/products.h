// Matrix products that are made for few rows, where reading the weights costs as much as the arithmetic.
//
// A matrix is stored in *panels*: the weights of 8 to 64 outputs, input after input, so that they are read in one
// stream. A *tile* is the product of one panel with up to six rows, and its sums stay in registers.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include <sys/mman.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

constexpr size_t kTileRows = 6;
constexpr size_t kBandTiles = 8;  // use a panel one after another, while their rows stay in the cache
constexpr size_t kBlock = 64;     // inputs that share a scale in 8 bits
constexpr size_t kHugePage = 1 << 21;

enum Storage { kFloats, kHalves, kBytes };
enum Activation { kRelu, kGelu, kTanhGelu, kSilu, kActivations };

// A stretch of one row in 8 bits. Its scale is its own, so a huge value coarsens only its neighbours.
struct Block {
  int8_t levels[kBlock];
  float scale;
  int32_t sum;  // of the levels
};

// A layer norm or, without a bias, T5's norm, which does not subtract the mean.
struct Norm {
  std::vector<float> gain, bias;
  float epsilon;
};

struct Tile {
  const void* x;  // floats or blocks, in which `x_stride` and `depth` count too
  size_t x_stride, depth;
  const uint32_t* inputs;  // if given, the only `depth` inputs that are not zero
  const char* weights;
  size_t weight_stride;
  const char* ahead;  // weights that will be needed soon, of which each step fetches `ahead_stride` bytes
  size_t ahead_stride;
  const float* bias;
  float* y;
  size_t y_stride, outputs;
};

struct Tiles {
  void (*wide[3])(const Tile&);  // a whole panel, by storage
  void (*narrow)(const Tile&);   // one register of floats
};

// The inner loops for one instruction set.
struct Kernels {
  const char* name;  // as torch calls it
  size_t lanes, panel;
  int zero;
  Tiles tiles[kTileRows];  // by their number of rows
  void (*quantise)(const float* x, size_t width, Block* blocks);
  // Lists the inputs that are not zero in some row, and counts them. The list needs room for one more.
  size_t (*used_inputs)(const float* x, size_t stride, size_t rows, size_t width, uint32_t* inputs);
  void (*add)(const float* x, size_t width, float* y);
  void (*normalise)(const Norm&, const float* x, float* y);
  // Works in place. A gate multiplies the result with the next `width` values.
  void (*activate)(Activation, float* x, size_t width, bool is_gated);
  void (*softmax)(float* x, size_t count, float scaling);
  // Of `count` scattered rows, from `offset` on: the product of each with x, and their sum under the weights x.
  void (*dots)(const float* x, const float* const* rows, size_t count, size_t offset, size_t width, float* y);
  void (*mix)(const float* x, const float* const* rows, size_t count, size_t offset, size_t width, float* y);
  // Lists the places of the `count` largest values, largest first. Of equal ones, the earlier wins.
  void (*best)(const float* x, size_t width, size_t count, int64_t* places);
};

namespace portable {
#define LANES 4
#include "kernels.h"
}

#if defined(__x86_64__)
#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

BEGIN_TARGET("avx2,fma,f16c")
namespace avx2 {
#define LANES 8
#include "kernels.h"
}
END_TARGET

BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
namespace avx512 {
#define LANES 16
#include "kernels.h"
}
END_TARGET
#endif

// Returns the fastest kernels that this CPU can run, and that go no further than the instruction set `most`.
inline const Kernels& kernels_for(const std::string& most, Storage storage = kFloats) {
#ifdef __x86_64__
  bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512vl") && (storage != kBytes || __builtin_cpu_supports("avx512vnni"));
  if (most == "AVX512" && has_avx512) return avx512::kernels;
  if ((most == "AVX512" || most == "AVX2") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return avx2::kernels;
#endif
  return portable::kernels;
}

inline size_t parts(size_t count, size_t size) { return (count + size - 1) / size; }

// An array that starts at a cache line, and is not initialised. A large one that `lasts` asks for huge pages.
template <class T>
struct Buffer : std::unique_ptr<T[], void (*)(void*)> {
  explicit Buffer(size_t count = 0, bool lasts = false) : std::unique_ptr<T[], void (*)(void*)>(nullptr, std::free) {
    size_t bytes = count * sizeof(T), alignment = lasts && bytes >= kHugePage ? kHugePage : 64;
    void* start;
    if (posix_memalign(&start, alignment, bytes)) throw std::bad_alloc();
    this->reset((T*)start);
#ifdef MADV_HUGEPAGE
    if (alignment == kHugePage) madvise(start, bytes, MADV_HUGEPAGE);
#endif
  }
};

// Calls `work` with each number below `count`. Threads share the calls if all their `steps` repay waking them.
template <class Work>
void parallel(size_t count, size_t steps, int threads, Work work) {
  if (threads < 2 || count < 2 || steps < 100000) {
    for (size_t n = 0; n < count; n++) work(n);
    return;
  }
  std::exception_ptr error;
#pragma omp parallel for num_threads(threads) schedule(static)
  for (size_t n = 0; n < count; n++) {
    try {
      work(n);
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

inline std::atomic<size_t> bytes_read, products_made;  // in all linear layers so far, for the benchmarks

// A linear layer. A panel is made of *lines*, which hold one weight for each of its outputs. In 8 bits a line holds
// four for each, and every block's lines are followed by one line of scales.
struct Matrix {
  const Kernels& kernels;
  Storage storage;
  size_t outputs, inputs, panels, blocks, line_bytes, panel_bytes;
  Buffer<char> weights;
  std::vector<float> bias;

  // `given` (outputs, inputs) has halves if the storage has, and else floats.
  Matrix(const Kernels& kernels, Storage storage, const void* given, size_t outputs, size_t inputs)
      : kernels(kernels), storage(storage), outputs(outputs), inputs(inputs), panels(parts(outputs, kernels.panel)),
        blocks(parts(inputs, kBlock)), line_bytes(kernels.panel * (storage == kHalves ? 2 : 4)),
        panel_bytes(line_bytes * (storage == kBytes ? blocks * (kBlock / 4 + 1) : inputs)),
        weights(panels * panel_bytes, true) {
    std::memset(&weights[(panels - 1) * panel_bytes], 0, panel_bytes);
    if (storage == kFloats) lay_out((const float*)given, 0, outputs, inputs);
    if (storage == kHalves) lay_out((const uint16_t*)given, 0, outputs, inputs);
    if (storage != kBytes) return;
    size_t lines = panel_bytes / line_bytes;
    std::vector<uint32_t> words(kernels.panel * lines);
    Buffer<Block> rounded(blocks);
    for (size_t first = 0; first < outputs; first += kernels.panel) {
      size_t count = std::min(kernels.panel, outputs - first);
      for (size_t n = 0; n < count; n++) {
        kernels.quantise((const float*)given + (first + n) * inputs, inputs, rounded.get());
        for (size_t b = 0; b < blocks; b++) {
          for (int8_t& level : rounded[b].levels) level ^= kernels.zero;
          std::memcpy(&words[n * lines + b * (kBlock / 4 + 1)], &rounded[b], kBlock + 4);  // with its scale
        }
      }
      lay_out(words.data(), first, count, lines);
    }
  }

  // Stores the `count` rows of `given`, each with an entry for every line, as the outputs from `first` on.
  template <class T>
  void lay_out(const T* given, size_t first, size_t count, size_t lines) {
    for (size_t start = 0; start < count; start += kernels.panel) {
      T* panel = (T*)weights.get() + (first + start) * lines;
      for (size_t from = 0; from < lines; from += 32)  // in stretches that stay in the cache
        for (size_t n = 0; n < std::min(kernels.panel, count - start); n++)
          for (size_t line = from; line < std::min(from + 32, lines); line++)
            panel[line * kernels.panel + n] = given[(start + n) * lines + line];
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
    Buffer<uint32_t> used(is_sparse ? tiles * (inputs + 2) : 0);  // for each tile, a count and a list
    if (storage == kBytes)
      parallel(rows, 8 * rows * inputs, threads,
               [&](size_t row) { kernels.quantise(x + row * x_stride, inputs, &rounded[row * blocks]); });
    if (is_sparse)
      parallel(tiles, 4 * rows * inputs, threads, [&](size_t tile) {
        uint32_t* list = &used[tile * (inputs + 2)];
        size_t row = first_row(tile);
        *list = kernels.used_inputs(x + row * x_stride, x_stride, first_row(tile + 1) - row, inputs, list + 1);
      });
    size_t depths = is_sparse ? 0 : tiles * inputs;
    for (size_t tile = 0; is_sparse && tile < tiles; tile++) depths += used[tile * (inputs + 2)];
    if (rows) bytes_read += panels * panel_bytes / inputs * depths / tiles, products_made += rows * outputs * depths / tiles;
    parallel(bands * panels, (rows + 8) * inputs * outputs / 8, threads, [&](size_t task) {
      size_t band = task / panels, panel = task % panels, output = panel * kernels.panel;
      size_t first = band * tiles / bands, count = (band + 1) * tiles / bands - first;
      const char* own = &weights[panel * panel_bytes];
      const char* next = panel + 1 < panels ? own + panel_bytes : weights.get();
      for (size_t n = 0; n < count; n++) {
        size_t row = first_row(first + n);
        // Each tile fetches its share of the next panel, so that memory is read all through the arithmetic.
        Tile t = {x + row * x_stride, x_stride, inputs, nullptr, own, line_bytes,
                  count > 1 ? next + n * panel_bytes / count : own + 4096, line_bytes / count,
                  bias.empty() ? nullptr : &bias[output], y + row * y_stride + output, y_stride, outputs - output};
        if (storage == kBytes) t.x = &rounded[row * blocks], t.x_stride = t.depth = blocks;
        if (is_sparse) {
          const uint32_t* list = &used[(first + n) * (inputs + 2)];
          t.depth = *list, t.inputs = list + 1;
          if (t.depth < inputs * 3 / 4) t.ahead = next, t.ahead_stride = line_bytes;
        }
        kernels.tiles[first_row(first + n + 1) - row - 1].wide[storage](t);
      }
    });
  }
};

// Multiplies up to six `rows` with a plain array of floats (depth, outputs), which is read in whole registers.
inline void multiply_plain(const Kernels& kernels, const float* x, size_t x_stride, size_t rows, size_t depth,
                           const float* array, size_t stride, size_t outputs, float* y, size_t y_stride) {
  for (size_t at = 0; at < outputs;) {
    bool is_wide = at + kernels.panel < outputs + kernels.lanes;
    const char* own = (const char*)(array + at);
    const char* ahead = own + (outputs > depth ? 4 * kernels.panel : 64 * stride);  // along the longer side
    Tile t = {x, x_stride, depth, nullptr, own, 4 * stride, ahead, 4 * stride, nullptr, y + at, y_stride, outputs - at};
    (is_wide ? kernels.tiles[rows - 1].wide[kFloats] : kernels.tiles[rows - 1].narrow)(t);
    at += is_wide ? kernels.panel : kernels.lanes;
  }
}
