// Whole passes through the layers of an encoder or a decoder. Padding takes no part in any of their arithmetic.

#include "products.h"

constexpr size_t kGroupTokens = 192;  // so many tokens repay reading the weights, and their states stay in the cache

// One of a layer's two or three parts, with its norm and its residual connection.
struct Part {
  Norm norm;
  bool normalises_first;
  std::shared_ptr<Matrix> in, out, source;  // `source` gives the keys and values of cross-attention
  size_t heads;                             // a feed-forward part has none
  float scaling;
  Activation activation;
  size_t offset;  // of its keys and values, among those that a decoder keeps of each token

  size_t width() const { return out->inputs; }
  size_t head_width() const { return width() / heads; }
};

struct Stack {
  std::vector<Part> parts;
  std::optional<Norm> last_norm;
  size_t width = 0, widest = 0, kept_width = 0, last_self_attention = 0;
  std::vector<float> bias;  // T5's, on self-attention: (heads, distances from -reach to reach)
  int64_t reach = 0;

  // Turns the `scores` of the token at `step`, for `count` keys, into the weights of self-attention.
  void weigh(const Part& part, size_t head, int64_t step, float* scores, int64_t count) const {
    for (int64_t key = 0; key < count && !bias.empty(); key++)
      scores[key] += bias[head * (2 * reach + 1) + reach + std::clamp(key - step, -reach, reach)] / part.scaling;
    softmax(scores, count, part.scaling);
  }
};

// Rows of floats. They are an odd number of cache lines apart, so that they do not compete for the same cache sets.
struct Rows {
  size_t stride;
  Buffer<float> data;

  Rows(size_t count, size_t width) : stride(16 * (parts(width, 16) | 1)), data(count * stride) {}
  float* operator[](size_t row) const { return data.get() + row * stride; }
};

// One head's keys (width, length) and values (length, width), laid out for products with many queries.
struct Memory {
  size_t length, width;
  Rows keys;
  Buffer<float> values;

  // Reads `length` rows, in each of which the head's value comes `apart` floats after its key.
  Memory(const float* given, size_t stride, size_t apart, size_t length, size_t width)
      : length(length), width(width), keys(width, length), values(length * width + 16) {
    std::fill_n(keys[0], width * keys.stride, 0.f);
    std::fill_n(&values[length * width], 16, 0.f);
    for (size_t n = 0; n < length; n++, given += stride) {
      for (size_t at = 0; at < width; at++) keys[at][n] = given[at];
      std::copy_n(given + apart, width, &values[n * width]);
    }
  }

  // Attends with `count` queries x. `weigh` turns a query's scores into weights, and returns how many keys it sees.
  template <class Weigh>
  void attend(const float* x, size_t x_stride, size_t count, float* y, size_t y_stride, Weigh weigh) const {
    Rows scores(kTileRows, length);
    for (size_t first = 0; first < count; first += kTileRows, x += kTileRows * x_stride, y += kTileRows * y_stride) {
      size_t rows = std::min(kTileRows, count - first);
      multiply_plain(x, x_stride, rows, width, keys[0], keys.stride, length, scores[0], scores.stride);
      for (size_t n = 0; n < rows; n++) std::fill(scores[n] + weigh(first + n, scores[n]), scores[n] + length, 0.f);
      multiply_plain(scores[0], scores.stride, rows, length, values.get(), width, width, y, y_stride);
    }
  }
};

// Runs the `count` rows of x through all parts, in place. `attend` takes an attention part's index and its projected
// input, writes the heads' output, and returns how many rows go on.
template <class Attend>
void run_parts(const Stack& stack, Rows& x, size_t count, int threads, Attend attend) {
  Rows y(count, stack.width), projected(count, stack.widest), mixed(count, stack.widest);
  auto each_row = [&](size_t width, auto work) { parallel(count, 4 * count * width, threads, work); };
  for (size_t index = 0; index < stack.parts.size(); index++) {
    const Part& part = stack.parts[index];
    if (part.normalises_first) each_row(stack.width, [&](size_t n) { normalise(part.norm, x[n], y[n]); });
    part.in->multiply(part.normalises_first ? y[0] : x[0], x.stride, count, projected[0], projected.stride, threads);
    if (!part.heads) {
      bool is_gated = part.in->outputs > part.width();
      each_row(part.width(), [&](size_t n) { activate(part.activation, projected[n], part.width(), is_gated); });
      part.out->multiply(projected[0], projected.stride, count, y[0], y.stride, threads, part.activation == kRelu);
    } else {
      count = attend(index, projected, mixed);
      part.out->multiply(mixed[0], mixed.stride, count, y[0], y.stride, threads);
    }
    each_row(stack.width, [&](size_t n) {
      std::transform(x[n], x[n] + stack.width, y[n], x[n], std::plus<>());
      if (!part.normalises_first) normalise(part.norm, x[n], x[n]);
    });
  }
  if (stack.last_norm) each_row(stack.width, [&](size_t n) { normalise(*stack.last_norm, x[n], x[n]); });
}

// Calls `work` with ranges of sentences, and a number of threads. In a large batch each thread takes whole groups of
// sentences, and never waits for another. In a small one they share each product.
template <class Work>
void in_groups(size_t sentences, size_t tokens, int threads, Work work) {
  size_t groups = std::min(sentences / 4, tokens / kGroupTokens) / threads * threads;
  if (!groups) return work(0, sentences, threads);
  parallel(groups, SIZE_MAX, threads, [&](size_t n) { work(n * sentences / groups, (n + 1) * sentences / groups, 1); });
}

// The states of the sentences from `first` to `end` of a batch (sentences, length, width), without their padding.
struct Unpadded {
  std::vector<size_t> places, starts;  // each row's place in the batch, and each sentence's first row
  Rows x{0, 0};

  Unpadded(const float* batch, const bool* padding, size_t first, size_t end, size_t length, size_t width) : starts{0} {
    for (size_t sentence = first; sentence < end; sentence++) {
      for (size_t place = sentence * length; place < (sentence + 1) * length; place++)
        if (!padding[place]) places.push_back(place);
      starts.push_back(places.size());
    }
    x = Rows(places.size(), width);
    for (size_t n = 0; n < places.size(); n++) std::copy_n(batch + places[n] * width, width, x[n]);
  }
};

// Encodes the embeddings `batch` (sentences, length, width) in place. If `one_way`, no token sees a later one.
void encode(const Stack& stack, float* batch, const bool* padding, size_t sentences, size_t length, bool one_way,
            int all_threads) {
  in_groups(sentences, sentences * length, all_threads, [&](size_t first, size_t end, int threads) {
    Unpadded group(batch, padding, first, end, length, stack.width);
    size_t count = group.places.size();
    run_parts(stack, group.x, count, threads, [&](size_t index, Rows& projected, Rows& mixed) {
      const Part& part = stack.parts[index];
      parallel((end - first) * part.heads, count * (length + 16) * part.width(), threads, [&](size_t task) {
        size_t head = task % part.heads, at = head * part.head_width();
        size_t start = group.starts[task / part.heads], own = group.starts[task / part.heads + 1] - start;
        Memory memory(projected[start] + part.width() + at, projected.stride, part.width(), own, part.head_width());
        auto weigh = [&](size_t step, float* scores) {
          stack.weigh(part, head, step, scores, one_way ? step + 1 : own);
          return one_way ? step + 1 : own;
        };
        memory.attend(projected[start] + at, projected.stride, own, mixed[start] + at, mixed.stride, weigh);
      });
      return count;
    });
    for (size_t n = 0; n < count; n++) std::copy_n(group.x[n], stack.width, batch + group.places[n] * stack.width);
  });
}

// The arrays of one pass through a decoder. A *row* is one beam of one sentence.
struct Pass {
  const float* x;  // (rows, columns, width): the embeddings
  size_t columns;
  const int64_t* gaps;   // (sentences), if given: so many of a sentence's first columns are padding
  const int64_t* waits;  // (sentences), if given: step t sees only the first wait + t places of the source
  float* y;              // (rows, needed, width): the output for the last columns
  size_t needed;
  const int64_t* watched;  // (heads, 2): the index of a cross-attention part, and one of its heads
  size_t heads;
  float* attention;  // (heads, rows, shown, source): their weights in the last columns
  size_t shown;
};

// What a decoder remembers during one search.
struct Search {
  struct Source {
    std::vector<int64_t> places;                            // those that are not padding
    std::vector<std::vector<std::optional<Memory>>> heads;  // by part
  };
  struct Token {
    size_t row, column, step;
  };

  std::shared_ptr<Stack> stack;
  size_t length, beams = 1;
  std::vector<std::shared_ptr<Source>> sources;
  // Each token's keys and values are written once. A row only points at those of its tokens, so beams share them.
  std::vector<Buffer<float>> kept;
  std::vector<std::vector<float*>> rows;
  bool is_busy = false;

  // Begins with the encoder's output `batch` (sentences, length, width).
  Search(std::shared_ptr<Stack> decoder, const float* batch, const bool* padding, size_t sentences, size_t length,
         size_t width, int all_threads)
      : stack(decoder), length(length), sources(sentences), rows(sentences) {
    for (auto& source : sources) source = std::make_shared<Source>();
    in_groups(sentences, sentences * length, all_threads, [&](size_t first, size_t end, int threads) {
      Unpadded group(batch, padding, first, end, length, width);
      size_t count = group.places.size();
      for (size_t place : group.places) sources[place / length]->places.push_back(place % length);
      Rows projected(count, 2 * stack->widest);
      for (const Part& part : stack->parts) {
        for (size_t n = first; n < end; n++) sources[n]->heads.emplace_back(part.source ? part.heads : 0);
        if (!part.source) continue;
        part.source->multiply(group.x[0], group.x.stride, count, projected[0], projected.stride, threads);
        parallel((end - first) * part.heads, 16 * count * part.width(), threads, [&](size_t task) {
          size_t n = task / part.heads, head = task % part.heads, start = group.starts[n];
          sources[first + n]->heads.back()[head].emplace(projected[start] + head * part.head_width(), projected.stride,
                                                         part.width(), group.starts[n + 1] - start, part.head_width());
        });
      }
    });
  }

  // Appends a pass's tokens to the rows, and writes its outputs. Those of padding stay as they are.
  void advance(const Pass& pass, int all_threads) {
    std::vector<Token> all;
    for (size_t row = 0; row < rows.size(); row++)
      for (size_t column = pass.gaps ? pass.gaps[row / beams] : 0, step = rows[row].size(); column < pass.columns;)
        all.push_back({row, column++, step++});
    float* room = kept.emplace_back(all.size() * stack->kept_width).get();
    for (size_t n = 0; n < all.size(); n++) rows[all[n].row].push_back(room + n * stack->kept_width);

    in_groups(sources.size(), all.size(), all_threads, [&](size_t first, size_t end, int threads) {
      std::vector<Token> tokens(all.begin() + start_of(first, all), all.begin() + start_of(end, all));
      size_t width = stack->width, unneeded = pass.columns - pass.needed;
      Rows x(tokens.size(), width);
      for (size_t n = 0; n < tokens.size(); n++)
        std::copy_n(pass.x + (tokens[n].row * pass.columns + tokens[n].column) * width, width, x[n]);
      run_parts(*stack, x, tokens.size(), threads, [&](size_t index, Rows& projected, Rows& mixed) {
        const Part& part = stack->parts[index];
        if (part.source) {
          size_t steps = (tokens.size() + 4) * (length + 16) * part.width();
          parallel((end - first) * part.heads, steps, threads, [&](size_t task) {
            attend_to_source(pass, index, first + task / part.heads, task % part.heads, tokens, projected, mixed);
          });
          return tokens.size();
        }
        size_t count = 0;
        for (size_t n = 0; n < tokens.size(); n++) {
          Token token = tokens[n];
          std::copy_n(projected[n] + part.width(), 2 * part.width(), rows[token.row][token.step] + part.offset);
          // Of a column whose output is not needed, only the keys and values matter, and these are its last.
          if (index == stack->last_self_attention && token.column < unneeded) continue;
          if (count < n) std::copy_n(projected[n], part.width(), projected[count]), std::copy_n(x[n], width, x[count]);
          tokens[count++] = token;
        }
        tokens.resize(count);
        parallel(count, 4 * count * rows[first * beams].size() * part.width(), threads,
                 [&](size_t n) { attend_to_past(part, tokens[n], projected[n], mixed[n]); });
        return count;
      });
      for (size_t n = 0; n < tokens.size(); n++)
        std::copy_n(x[n], width, pass.y + (tokens[n].row * pass.needed + tokens[n].column - unneeded) * width);
    });
  }

 private:
  // Returns the index of a sentence's first token.
  size_t start_of(size_t sentence, const std::vector<Token>& tokens) const {
    auto is_earlier = [&](const Token& token) { return token.row < sentence * beams; };
    return std::partition_point(tokens.begin(), tokens.end(), is_earlier) - tokens.begin();
  }

  void attend_to_past(const Part& part, const Token& token, const float* query, float* y) const {
    size_t count = token.step + 1, width = part.head_width();
    Buffer<float> scores(count);
    const float* const* past = rows[token.row].data();
    for (size_t head = 0, at = 0; head < part.heads; head++, at += width) {
      dots(query + at, past, count, part.offset + at, width, scores.get());
      stack->weigh(part, head, token.step, scores.get(), count);
      mix(scores.get(), past, count, part.offset + part.width() + at, width, y + at);
    }
  }

  void attend_to_source(const Pass& pass, size_t index, size_t sentence, size_t head, const std::vector<Token>& tokens,
                        const Rows& queries, const Rows& y) const {
    const Part& part = stack->parts[index];
    const std::vector<int64_t>& places = sources[sentence]->places;
    size_t start = start_of(sentence, tokens), end = start_of(sentence + 1, tokens), at = head * part.head_width();
    auto weigh = [&](size_t n, float* scores) {
      const Token& token = tokens[start + n];
      int64_t limit = pass.waits ? pass.waits[sentence] + token.step : length;
      size_t seen = std::lower_bound(places.begin(), places.end(), limit) - places.begin();
      softmax(scores, seen, part.scaling);
      for (size_t slot = 0; slot < pass.heads && token.column + pass.shown >= pass.columns; slot++) {
        if (size_t(pass.watched[2 * slot]) != index || size_t(pass.watched[2 * slot + 1]) != head) continue;
        size_t line = (slot * rows.size() + token.row) * pass.shown + token.column + pass.shown - pass.columns;
        for (size_t key = 0; key < seen; key++) pass.attention[line * length + places[key]] = scores[key];
      }
      return seen;
    };
    const Memory& memory = *sources[sentence]->heads[index][head];
    memory.attend(queries[start] + at, queries.stride, end - start, y[start] + at, y.stride, weigh);
  }
};
