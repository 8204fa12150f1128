// The inner loops, for registers of LANES floats. No loop's order of additions depends on how many rows it is given,
// so a sentence gets the same bits in any batch.

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES), aligned(1), may_alias));

constexpr int kVectors = LANES == 16 ? 4 : 2;  // across a tile, whose sums then fill three quarters of the registers
constexpr int kZero = LANES == 16 ? 128 : 0;   // added to 8-bit weights, which VNNI takes as unsigned
constexpr float kRounder = 12582912;           // adding it rounds a float, and leaves the integer in the low bits
constexpr size_t kBlock = 64;                  // inputs that share a scale in 8 bits

INLINE Floats all(float x) { return x - Floats{}; }
INLINE Floats larger(Floats a, Floats b) { return a > b ? a : b; }
INLINE Floats absolute(Floats x) { return (Floats)((Ints)x & 0x7fffffff); }

// Each instruction set supplies these. `load` and `store` touch only the first `count` lanes, if there are more.
// `add_bytes` adds to each lane the four products of its bytes in `weights` and in `x`.
#if LANES == 16
INLINE __mmask16 first(size_t count) { return count < 16 ? (1 << count) - 1 : 0xffff; }
INLINE Floats load(const float* x, size_t n, float rest = 0) { return _mm512_mask_loadu_ps(all(rest), first(n), x); }
INLINE void store(float* y, Floats x, size_t count) { _mm512_mask_storeu_ps(y, first(count), x); }
INLINE Floats widen(Halves x) { return _mm512_cvtph_ps((__m256i)x); }
INLINE Floats add_product(Floats sum, Floats a, Floats b) { return _mm512_fmadd_ps(a, b, sum); }
INLINE Ints add_bytes(Ints sum, Ints weights, Ints x) {
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(x));  // with the intrinsic, GCC spills the sums
  return sum;
}
INLINE float total(Floats x) { return _mm512_reduce_add_ps(x); }
INLINE float largest(Floats x) { return _mm512_reduce_max_ps(x); }
#else
INLINE Floats load(const float* x, size_t count, float rest = 0) {
  if (count >= LANES) return *(const Floats*)x;
  Floats some = all(rest);
  std::memcpy(&some, x, 4 * count);
  return some;
}
INLINE void store(float* y, Floats x, size_t count) {
  if (count >= LANES) *(Floats*)y = x;
  else std::memcpy(y, &x, 4 * count);
}
INLINE float total(Floats x) { return std::reduce((float*)&x, (float*)&x + LANES); }
INLINE float largest(Floats x) { return *std::max_element((float*)&x, (float*)&x + LANES); }
#endif
#if LANES == 8
INLINE Floats widen(Halves x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE Floats add_product(Floats sum, Floats a, Floats b) { return _mm256_fmadd_ps(a, b, sum); }
INLINE Ints add_bytes(Ints sum, Ints weights, Ints x) {
  // One factor must be unsigned, so the other takes its sign. A pair of products then fits in 16 bits.
  __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8((__m256i)x), _mm256_sign_epi8((__m256i)weights, (__m256i)x));
  return sum + (Ints)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}
#elif LANES == 4
INLINE Floats widen(Halves x) {
  Ints bits = __builtin_convertvector(x, Ints);
  Floats size = (Floats)((bits & 0x7fff) << 13) * 0x1p112f;  // the factor mends the exponent's bias
  size = size > 65504 ? all(NAN) : size;
  return (bits & 0x8000) != 0 ? -size : size;
}
INLINE Floats add_product(Floats sum, Floats a, Floats b) { return sum + a * b; }
INLINE Ints add_bytes(Ints sum, Ints weights, Ints x) {
  for (int shift = 0; shift < 32; shift += 8) sum += (weights << shift >> 24) * (x << shift >> 24);
  return sum;
}
#endif

// Returns e to the power of x, which is not positive. What would end up as a slow subnormal number becomes 0.
INLINE Floats exponential(Floats x) {
  Floats rounded = x * 1.44269504f + kRounder, twos = rounded - kRounder;
  Floats rest = x - twos * 0.693359375f + twos * 2.12194440e-4f, series = all(1.f / 5040);
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, .5f, 1.f, 1.f}) series = series * rest + term;
  return x < -60 ? Floats{} : series * (Floats)((((Ints)rounded + 127) & 255) << 23);
}

INLINE Floats sigmoid(Floats x) {
  Floats small = exponential(-absolute(x));
  return (x < 0 ? small : all(1)) / (1 + small);
}

// Returns the standard normal distribution function, to within 1e-7 (Abramowitz and Stegun, 7.1.26).
INLINE Floats normal_share(Floats x) {
  Floats t = 1 / (1 + 0.23164189f * absolute(x)), series = all(1.061405429f);
  for (float term : {-1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f}) series = series * t + term;
  Floats tail = .5f * series * t * exponential(-.5f * x * x);
  return x < 0 ? tail : 1 - tail;
}

// A stretch of one row in 8 bits. Its scale is its own, so a huge value coarsens only its neighbours.
struct Block {
  int8_t levels[kBlock];
  float scale;
  int32_t sum;  // of the levels
};

// The product of up to six rows with the weights of a few registers of outputs. Its sums stay in registers.
struct Tile {
  const void* x;  // floats or blocks, in which `x_stride` and `depth` count too
  size_t x_stride, depth;
  const uint32_t* inputs;       // if given, the only `depth` inputs that are not zero
  const char *weights, *ahead;  // the second will be needed soon, and each step fetches some of them
  size_t weight_stride, ahead_stride;
  const float* bias;
  float* y;
  size_t y_stride, outputs;
};

template <int R, int V>
INLINE void write_tile(const Tile& t, Floats (&sums)[R][V]) {
  UNROLLED for (int v = 0; v < V; v++) {
    if (size_t(v) * LANES >= t.outputs) break;
    size_t count = t.outputs - v * LANES;
    Floats bias = t.bias ? load(t.bias + v * LANES, count) : Floats{};
    UNROLLED for (int r = 0; r < R; r++) store(t.y + r * t.y_stride + v * LANES, sums[r][v] + bias, count);
  }
}

// Adds the products of one input of R rows, with a `line` of V registers of weights, which are floats or halves.
template <bool kHalves, int R, int V>
INLINE void add_input(Floats (&sums)[R][V], const float* x, size_t stride, const char* line, const char* ahead) {
  UNROLLED for (int byte = 0; byte < V * LANES * (kHalves ? 2 : 4); byte += 64) __builtin_prefetch(ahead + byte, 0, 2);
  Floats weights[V];
  UNROLLED for (int v = 0; v < V; v++) weights[v] = kHalves ? widen(((Halves*)line)[v]) : ((Floats*)line)[v];
  UNROLLED for (int r = 0; r < R; r++)
    UNROLLED for (int v = 0; v < V; v++) sums[r][v] = add_product(sums[r][v], weights[v], all(x[r * stride]));
}

template <int R, int V, bool kHalves>
void float_tile(const Tile& given) {
  const Tile t = given;  // a copy stays in registers
  Floats sums[R][V] = {};
  const float* x = (const float*)t.x;
  const char *line = t.weights, *ahead = t.ahead;
  if (V == kVectors && t.inputs)
    for (const uint32_t* n = t.inputs; n < t.inputs + t.depth; n++)
      add_input<kHalves>(sums, x + *n, t.x_stride, line + *n * t.weight_stride, ahead + *n * t.ahead_stride);
  else
    for (const float* end = x + t.depth; x < end; x++, line += t.weight_stride, ahead += t.ahead_stride)
      add_input<kHalves>(sums, x, t.x_stride, line, ahead);
  write_tile(t, sums);
}

// Does the same in 8 bits. A block's products are summed as integers, and then scaled.
template <int R>
void byte_tile(const Tile& t) {
  Floats sums[R][kVectors] = {};
  const Ints* weights = (const Ints*)t.weights;
  const char* ahead = t.ahead;
  for (const Block *x = (const Block*)t.x, *end = x + t.depth; x < end; x++) {
    Ints dots[R][kVectors];
    UNROLLED for (int r = 0; r < R; r++)
      UNROLLED for (int v = 0; v < kVectors; v++) dots[r][v] = Ints{} - kZero * x[r * t.x_stride].sum;
    _Pragma("GCC unroll 1") for (size_t input = 0; input < kBlock; input += 4, weights += kVectors) {
      UNROLLED for (int byte = 0; byte < kVectors * LANES * 4; byte += 64) __builtin_prefetch(ahead + byte, 0, 2);
      ahead += t.ahead_stride;
      UNROLLED for (int r = 0; r < R; r++) {
        int32_t four;
        std::memcpy(&four, x[r * t.x_stride].levels + input, 4);
        UNROLLED for (int v = 0; v < kVectors; v++) dots[r][v] = add_bytes(dots[r][v], weights[v], Ints{} + four);
      }
    }
    UNROLLED for (int r = 0; r < R; r++)
      UNROLLED for (int v = 0; v < kVectors; v++) {
        Floats scales = (Floats)weights[v] * x[r * t.x_stride].scale;
        sums[r][v] = add_product(sums[r][v], __builtin_convertvector(dots[r][v], Floats), scales);
      }
    weights += kVectors;
    ahead += t.ahead_stride;
  }
  write_tile(t, sums);
}

// By their number of rows: the tiles of each `Storage`, and one that is a single register of floats wide.
template <int R>
constexpr std::array kTilesOf = {float_tile<R, kVectors, false>, float_tile<R, kVectors, true>, byte_tile<R>,
                                 float_tile<R, 1, false>};
constexpr std::array kTiles = {kTilesOf<1>, kTilesOf<2>, kTilesOf<3>, kTilesOf<4>, kTilesOf<5>, kTilesOf<6>};

void quantise(const float* x, size_t width, Block* block) {
  for (size_t start = 0; start < width; start += kBlock, block++) {
    Floats values[kBlock / LANES] = {}, most = all(1e-30f), sums = {};
    for (size_t n = 0, at = start; n < kBlock / LANES && at < width; n++, at += LANES)
      most = larger(absolute(values[n] = load(x + at, width - at)), most);
    float scale = largest(most) / 127;
    for (Floats& some : values) sums += (some = some * (1 / scale) + kRounder) - kRounder;
    for (size_t n = 0; n < kBlock; n++) block->levels[n] = ((Ints*)values)[n / LANES][n % LANES];
    float sum = total(sums);  // it is not a number if the model has diverged, which the result must show
    block->scale = sum == sum ? scale : NAN;
    block->sum = sum == sum ? int32_t(sum) : 0;
  }
}

// Lists the inputs that are not zero in some row, and counts them. The list needs room for one more.
size_t used_inputs(const float* x, size_t stride, size_t rows, size_t width, uint32_t* inputs) {
  size_t count = 0;
  for (size_t at = 0; at < width; at += LANES) {
    Ints bits = {};
    for (size_t r = 0; r < rows; r++) bits |= (Ints)load(x + r * stride + at, width - at);
    UNROLLED for (int lane = 0; lane < LANES; lane++) inputs[count] = at + lane, count += bits[lane] != 0;
  }
  return count;
}

// A layer norm or, without a bias, T5's norm, which does not subtract the mean.
struct Norm {
  std::vector<float> gain, bias;
  float epsilon;
};

void normalise(const Norm& norm, const float* x, float* y) {
  size_t width = norm.gain.size();
  Floats sums = {}, squares = {};
  for (size_t at = 0; at < norm.bias.size(); at += LANES) sums += load(x + at, width - at);
  float mean = total(sums) / width;
  for (size_t at = 0; at < width; at += LANES) {
    Floats centred = load(x + at, width - at, mean) - mean;
    squares += centred * centred;
  }
  float scale = 1 / std::sqrt(total(squares) / width + norm.epsilon);
  for (size_t at = 0; at < width; at += LANES) {
    Floats scaled = (load(x + at, width - at) - mean) * scale * load(&norm.gain[at], width - at);
    store(y + at, norm.bias.empty() ? scaled : scaled + load(&norm.bias[at], width - at), width - at);
  }
}

enum Activation { kRelu, kGelu, kTanhGelu, kSilu, kActivations };

// Works in place. A gate multiplies the result with the next `width` values.
void activate(Activation kind, float* x, size_t width, bool is_gated) {
  for (size_t at = 0; at < width; at += LANES) {
    Floats y = load(x + at, width - at);
    if (kind == kRelu) y = y < 0 ? Floats{} : y;
    else if (kind == kGelu) y *= normal_share(y);
    else y *= sigmoid(kind == kSilu ? y : 1.59576912f * (y + 0.044715f * y * y * y));
    store(x + at, is_gated ? y * load(x + width + at, width - at) : y, width - at);
  }
}

void softmax(float* x, size_t count, float scaling) {
  Floats most = all(-INFINITY), sums = {};
  for (size_t at = 0; at < count; at += LANES) most = larger(load(x + at, count - at, -INFINITY), most);
  float top = largest(most);
  for (size_t at = 0; at < count; at += LANES) {
    Floats weights = exponential((load(x + at, count - at, -INFINITY) - top) * scaling);
    store(x + at, weights, count - at);
    sums += weights;
  }
  float share = 1 / total(sums);
  for (size_t at = 0; at < count; at += LANES) store(x + at, load(x + at, count - at) * share, count - at);
}

// Of `count` scattered rows, from `offset` on, writes the product of each with x.
void dots(const float* x, const float* const* rows, size_t count, size_t offset, size_t width, float* y) {
  for (size_t n = 0; n < count; n++) {
    Floats sums = {};
    for (size_t i = 0; i < width; i += LANES) sums += load(x + i, width - i) * load(rows[n] + offset + i, width - i);
    y[n] = total(sums);
  }
}

// Writes the sum of such rows under the weights x.
void mix(const float* x, const float* const* rows, size_t count, size_t offset, size_t width, float* y) {
  for (size_t at = 0; at < width; at += LANES) {
    Floats sums = {};
    for (size_t n = 0; n < count; n++) sums += x[n] * load(rows[n] + offset + at, width - at);
    store(y + at, sums, width - at);
  }
}

// Lists the `count` largest values, largest first, with their places. Of equal ones, the earlier wins. What is not a
// number counts as minus infinity, and has no place of its own.
void best(const float* x, size_t width, size_t count, float* values, int64_t* places) {
  std::fill_n(values, count, -INFINITY), std::fill_n(places, count, 0);
  for (size_t start = 0, end; (end = std::min(start + 4 * LANES, width)) > start; start = end) {
    Floats most = all(-INFINITY);
    for (size_t at = start; at < end; at += LANES) most = larger(load(x + at, end - at, -INFINITY), most);
    if (largest(most) <= values[count - 1]) continue;  // as most stretches do
    for (size_t place = start; place < end; place++) {
      if (!(x[place] > values[count - 1])) continue;
      size_t n = count - 1;
      for (; n && x[place] > values[n - 1]; n--) values[n] = values[n - 1], places[n] = places[n - 1];
      values[n] = x[place], places[n] = place;
    }
  }
}
