// What Python calls, for one instruction set. Every type, shape and index is checked here, and the rest relies on that.

#include "passes.h"

PyObject* matrix(Arguments& in) {
  size_t storage = in.integer();
  require(storage < kStorages, "there is no such storage");
  auto make = [&](const auto& weight) {
    require(weight.view.len > 0, "a matrix is empty");
    auto made = std::make_shared<Matrix>(Storage(storage), weight.data, weight.size(0), weight.size(1));
    made->bias = Array<float>(in, {made->outputs}, kOptional).copy();
    return wrap(made);
  };
  return storage == kHalves ? make(Array<uint16_t>(in, {kAny, kAny})) : make(Array<float>(in, {kAny, kAny}));
}

void multiply(Arguments& in) {
  auto matrix = in.object<Matrix>();
  Array<float> x(in, {kAny, matrix->inputs}), y(in, {x.size(0), matrix->outputs}, kWritten);
  Unlocked unlocked(in);
  matrix->multiply(x.data, matrix->inputs, x.size(0), y.data, matrix->outputs, unlocked.threads);
}

Norm norm_of(Arguments in, size_t width) {
  return {Array<float>(in, {width}).copy(), Array<float>(in, {width}, kOptional).copy(), float(in.number())};
}

void add_part(Stack& stack, Arguments in) {
  Part part = {};
  part.in = in.object<Matrix>(), part.out = in.object<Matrix>();
  if (!in.skips_none()) part.source = in.object<Matrix>();
  if (stack.parts.empty()) stack.width = part.in->inputs;
  part.norm = norm_of({in.next()}, stack.width), part.normalises_first = in.integer();
  part.heads = in.integer(), part.scaling = in.number(), part.offset = stack.kept_width;
  size_t width = part.width(), projected = part.in->outputs, activation = in.integer(), distances = 2 * stack.reach + 1;
  bool fits = part.in->inputs == stack.width && part.out->outputs == stack.width && activation < kActivations;
  if (!part.heads) fits &= (projected == width || projected == 2 * width) && !part.source;
  else if (part.source) fits &= projected == width && part.source->outputs == 2 * width;
  else fits &= projected == 3 * width && (stack.bias.empty() || stack.bias.size() == part.heads * distances);
  require(fits && (!part.heads || (width % part.heads == 0 && part.scaling > 0)), "a part's sizes do not fit");
  if (part.heads && !part.source) stack.kept_width += 2 * width, stack.last_self_attention = stack.parts.size();
  part.activation = Activation(activation), stack.widest = std::max(stack.widest, projected);
  stack.parts.push_back(part);
}

PyObject* stack(Arguments& in) {
  auto made = std::make_shared<Stack>();
  Array<float> bias(in, {kAny, kAny}, kOptional);
  made->bias = bias.copy(), made->reach = bias.data ? bias.size(1) / 2 : 0;
  for (Arguments parts{in.next()}; parts.taken < PyTuple_Size(parts.tuple);) add_part(*made, {parts.next()});
  require(made->kept_width > 0, "a stack needs self-attention");
  if (!in.skips_none()) made->last_norm = norm_of({in.next()}, made->width);
  return wrap(made);
}

void run_encoder(Arguments& in) {
  auto stack = in.object<Stack>();
  for (const Part& part : stack->parts) require(!part.source, "an encoder has no cross-attention");
  Array<float> x(in, {kAny, kAny, stack->width}, kWritten);
  Array<bool> padding(in, {x.size(0), x.size(1)});
  bool one_way = in.integer();
  Unlocked unlocked(in);
  encode(*stack, x.data, padding.data, x.size(0), x.size(1), one_way, unlocked.threads);
}

PyObject* start(Arguments& in) {
  auto stack = in.object<Stack>();
  Array<float> x(in, {kAny, kAny, kAny});
  Array<bool> padding(in, {x.size(0), x.size(1)});
  require(x.size(0) > 0, "a search needs a sentence");
  for (const Part& part : stack->parts) require(!part.source || part.source->inputs == x.size(2), "wrong source width");
  std::optional<Unlocked> unlocked(in);
  auto made = std::make_shared<Search>(stack, x.data, padding.data, x.size(0), x.size(1), x.size(2), unlocked->threads);
  unlocked.reset();
  return wrap(made);
}

Search& idle_search(Arguments& in) {
  Search& search = *in.object<Search>();
  require(!search.is_busy, "another thread is running this search");
  return search;
}

void advance(Arguments& in) {
  Search& search = idle_search(in);
  size_t rows = search.rows.size(), sentences = search.sources.size(), width = search.stack->width;
  Array<float> x(in, {rows, kAny, width}), y(in, {rows, kAny, width}, kWritten);
  Array<int64_t> gaps(in, {sentences}, kOptional), waits(in, {sentences}, kOptional), heads(in, {kAny, 2});
  Array<float> attention(in, {heads.size(0), rows, kAny, search.length}, kWritten);
  require(attention.size(2) <= y.size(1) && y.size(1) <= x.size(1), "more columns are wanted than are given");
  require(gaps.is_below(x.size(1) + 1), "a gap is longer than its row");
  Unlocked unlocked(in, &search.is_busy);
  search.advance({x.data, x.size(1), gaps.data, waits.data, y.data, y.size(1), heads.data, heads.size(0),
                  attention.data, attention.size(2)}, unlocked.threads);
}

void select_beams(Arguments& in) {
  Search& search = idle_search(in);
  Array<int64_t> sentences(in, {kAny}), beams(in, {sentences.size(0), kAny});
  require(beams.view.len && sentences.is_below(search.sources.size()) && beams.is_below(search.beams), "no such beam");
  decltype(search.rows) rows;
  decltype(search.sources) sources;
  for (int64_t sentence : sentences) sources.push_back(search.sources[sentence]);
  for (size_t n : beams) rows.push_back(search.rows[sentences.data[rows.size() / beams.size(1)] * search.beams + n]);
  search.rows.swap(rows), search.sources.swap(sources), search.beams = beams.size(1);
}

void retract(Arguments& in) {
  auto& rows = idle_search(in).rows;
  Array<int64_t> counts(in, {rows.size()});
  for (size_t n = 0; n < rows.size(); n++) require(size_t(counts.data[n]) <= rows[n].size(), "a row is too short");
  for (size_t n = 0; n < rows.size(); n++) rows[n].resize(rows[n].size() - counts.data[n]);
}

void best_of_rows(Arguments& in) {
  Array<float> x(in, {kAny, kAny}), values(in, {x.size(0), kAny}, kWritten);
  size_t rows = x.size(0), width = x.size(1), count = values.size(1);
  Array<int64_t> places(in, {rows, count}, kWritten);
  require(count > 0 && count <= width, "a row has too few values");
  Unlocked unlocked(in);
  parallel(rows, rows * width, unlocked.threads,
           [&](size_t n) { best(x.data + n * width, width, count, values.data + n * count, places.data + n * count); });
}

PyObject* work(Arguments&) { return Py_BuildValue("nn", Py_ssize_t(bytes_read), Py_ssize_t(products_made)); }

PyMethodDef functions[] = {
    offer<matrix>("matrix", "(storage, weight, bias): a linear layer"),
    offer<multiply>("multiply", "(matrix, x, y, threads): write its output for x into y"),
    offer<stack>("stack", "(bias, parts, last norm): an encoder or a decoder"),
    offer<run_encoder>("encode", "(stack, x, padding, one_way, threads): encode x in place"),
    offer<start>("start", "(stack, source, padding, threads): a search"),
    offer<advance>("advance", "(search, x, y, gaps, waits, heads, attention, threads): run a pass"),
    offer<select_beams>("select", "(search, sentences, beams): keep only these"),
    offer<retract>("retract", "(search, counts): forget so many of each row's last tokens"),
    offer<best_of_rows>("best", "(x, values, places, threads): write each row's largest values, and their places"),
    offer<work>("work", "(): the bytes of weights read, and the products made with them, so far"),
    {}};

#undef LANES
