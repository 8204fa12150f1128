// The Python module `_native`, which native.py wraps. It takes NumPy arrays, so one build serves every torch.
// Every type, shape and index is checked here, and the other files rely on that.

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdexcept>
#include <typeinfo>

#include "passes.h"

namespace {

struct PythonError {};  // Python's own exception has been set

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class... Targets>
void parse(PyObject* arguments, const char* format, Targets*... targets) {
  if (!PyArg_ParseTuple(arguments, format, targets...)) throw PythonError();
}

constexpr size_t kAny = SIZE_MAX;
enum Use { kRead, kWritten, kOptional };

// A contiguous array of the given shape, in which `kAny` leaves a size open. An optional one may be None.
template <class T>
struct Array {
  struct View : Py_buffer {
    View() : Py_buffer{} {}
    ~View() { PyBuffer_Release(this); }
  } view;
  T* data = nullptr;

  Array(PyObject* object, std::initializer_list<size_t> shape, Use use = kRead) {
    if (use == kOptional && object == Py_None) return;
    if (PyObject_GetBuffer(object, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (use == kWritten ? PyBUF_WRITABLE : 0)))
      throw PythonError();
    const char* formats = sizeof(T) == 1 ? "?" : sizeof(T) == 2 ? "e" : sizeof(T) == 4 ? "f" : "lq";
    require(view.itemsize == sizeof(T) && std::strchr(formats, *view.format), "an array has the wrong type");
    require(size_t(view.ndim) == shape.size(), "an array has the wrong number of dimensions");
    size_t axis = 0;
    for (size_t wanted : shape) require(size(axis++) == wanted || wanted == kAny, "an array has the wrong shape");
    data = (T*)view.buf;
  }
  Array(const Array&) = delete;

  size_t size(size_t axis) const { return view.shape[axis]; }
  T* begin() const { return data; }
  T* end() const { return data + view.len / sizeof(T); }
  bool is_below(size_t limit) const {
    return std::all_of(begin(), end(), [&](T value) { return size_t(value) < limit; });
  }
};

template <class T>
PyObject* wrap(std::shared_ptr<T> object) {
  auto release = [](PyObject* capsule) { delete (std::shared_ptr<T>*)PyCapsule_GetPointer(capsule, typeid(T).name()); };
  return PyCapsule_New(new std::shared_ptr<T>(object), typeid(T).name(), release);
}

template <class T>
std::shared_ptr<T> unwrap(PyObject* capsule) {
  void* pointer = PyCapsule_GetPointer(capsule, typeid(T).name());
  if (!pointer) throw PythonError();
  return *(std::shared_ptr<T>*)pointer;
}

Search& idle_search(PyObject* capsule) {
  Search& search = *unwrap<Search>(capsule);
  require(!search.is_busy, "another thread is running this search");
  return search;
}

// Lets Python's other threads run while it lives, and marks the `search` as busy meanwhile.
struct Unlocked {
  Search* search;
  PyThreadState* state;

  explicit Unlocked(int threads, Search* search = nullptr) : search(search) {
    require(threads > 0, "there must be a thread");
    if (search) search->is_busy = true;
    state = PyEval_SaveThread();
  }
  ~Unlocked() noexcept(false) {  // Python ends a daemon thread in here, by unwinding its stack
    PyEval_RestoreThread(state);
    if (search) search->is_busy = false;
  }
};

PyObject* instructions(PyObject* arguments) {
  const char* most;
  parse(arguments, "s", &most);
  return PyUnicode_FromString(kernels_for(most).name);
}

PyObject* matrix(PyObject* arguments) {
  PyObject *weight, *given_bias;
  int number;
  const char* most;
  parse(arguments, "OOis", &weight, &given_bias, &number, &most);
  require(number >= kFloats && number <= kBytes, "there is no such storage");
  Storage storage = Storage(number);
  auto make = [&](const auto& given) {
    require(given.view.len > 0, "a matrix is empty");
    auto made = std::make_shared<Matrix>(kernels_for(most, storage), storage, given.data, given.size(0), given.size(1));
    Array<float> bias(given_bias, {made->outputs}, kOptional);
    made->bias.assign(bias.begin(), bias.end());
    return wrap(made);
  };
  return storage == kHalves ? make(Array<uint16_t>(weight, {kAny, kAny})) : make(Array<float>(weight, {kAny, kAny}));
}

void multiply(PyObject* arguments) {
  PyObject *capsule, *given, *output;
  int threads;
  parse(arguments, "OOOi", &capsule, &given, &output, &threads);
  auto matrix = unwrap<Matrix>(capsule);
  Array<float> x(given, {kAny, matrix->inputs}), y(output, {x.size(0), matrix->outputs}, kWritten);
  Unlocked unlocked(threads);
  matrix->multiply(x.data, matrix->inputs, x.size(0), y.data, matrix->outputs, threads);
}

Norm norm_of(PyObject* description, size_t width) {
  PyObject *given_gain, *given_bias;
  float epsilon;
  parse(description, "OOf", &given_gain, &given_bias, &epsilon);
  Array<float> gain(given_gain, {width}), bias(given_bias, {width}, kOptional);
  return {{gain.begin(), gain.end()}, {bias.begin(), bias.end()}, epsilon};
}

void add_part(Stack& stack, PyObject* description) {
  PyObject *norm, *in, *out, *source;
  Part part;
  int is_first, heads, activation;
  parse(description, "OpOOOifi", &norm, &is_first, &in, &out, &source, &heads, &part.scaling, &activation);
  part.in = unwrap<Matrix>(in), part.out = unwrap<Matrix>(out), part.normalises_first = is_first, part.heads = heads;
  if (stack.parts.empty()) stack.width = part.in->inputs;
  part.norm = norm_of(norm, stack.width);
  size_t width = part.width(), projected = part.in->outputs;
  bool fits = part.in->inputs == stack.width && part.out->outputs == stack.width;
  if (!heads) {
    part.kind = Part::kFeedForward, part.activation = Activation(activation);
    fits &= (projected == width || projected == 2 * width) && activation >= 0 && activation < kActivations;
  } else if (source != Py_None) {
    part.kind = Part::kCrossAttention, part.source = unwrap<Matrix>(source);
    fits &= projected == width && part.source->outputs == 2 * width;
  } else {
    part.kind = Part::kSelfAttention, part.offset = stack.kept_width;
    stack.kept_width += 2 * width, stack.last_self_attention = stack.parts.size();
    fits &= projected == 3 * width && (stack.bias.empty() || stack.bias.size() == part.heads * (2 * stack.reach + 1));
  }
  require(fits && (!heads || (heads > 0 && width % heads == 0 && part.scaling > 0)), "a part's sizes do not fit");
  stack.widest = std::max(stack.widest, projected);
  stack.parts.push_back(part);
}

PyObject* stack(PyObject* arguments) {
  PyObject *descriptions, *last_norm, *given_bias;
  const char* most;
  parse(arguments, "O!OOs", &PyTuple_Type, &descriptions, &last_norm, &given_bias, &most);
  auto made = std::make_shared<Stack>();
  Array<float> bias(given_bias, {kAny, kAny}, kOptional);
  made->kernels = &kernels_for(most), made->reach = bias.data ? bias.size(1) / 2 : 0;
  made->bias.assign(bias.begin(), bias.end());
  for (Py_ssize_t n = 0; n < PyTuple_Size(descriptions); n++) add_part(*made, PyTuple_GetItem(descriptions, n));
  require(made->kept_width > 0, "a stack needs self-attention");
  if (last_norm != Py_None) made->last_norm = norm_of(last_norm, made->width);
  return wrap(made);
}

void run_encoder(PyObject* arguments) {
  PyObject *capsule, *given, *given_padding;
  int one_way, threads;
  parse(arguments, "OOOpi", &capsule, &given, &given_padding, &one_way, &threads);
  auto stack = unwrap<Stack>(capsule);
  for (const Part& part : stack->parts) require(!part.source, "an encoder has no cross-attention");
  Array<float> x(given, {kAny, kAny, stack->width}, kWritten);
  Array<bool> padding(given_padding, {x.size(0), x.size(1)});
  Unlocked unlocked(threads);
  encode(*stack, x.data, padding.data, x.size(0), x.size(1), one_way, threads);
}

PyObject* start(PyObject* arguments) {
  PyObject *capsule, *given, *given_padding;
  int threads;
  parse(arguments, "OOOi", &capsule, &given, &given_padding, &threads);
  auto stack = unwrap<Stack>(capsule);
  Array<float> x(given, {kAny, kAny, kAny});
  Array<bool> padding(given_padding, {x.size(0), x.size(1)});
  require(x.size(0) > 0, "a search needs a sentence");
  for (const Part& part : stack->parts)
    require(!part.source || part.source->inputs == x.size(2), "the source has the wrong width");
  std::shared_ptr<Search> search;
  {
    Unlocked unlocked(threads);
    search = std::make_shared<Search>(stack, x.data, padding.data, x.size(0), x.size(1), x.size(2), threads);
  }
  return wrap(search);
}

void advance(PyObject* arguments) {
  PyObject *capsule, *given, *given_gaps, *given_waits, *output, *given_heads, *weights;
  int threads;
  parse(arguments, "OOOOOOOi", &capsule, &given, &given_gaps, &given_waits, &output, &given_heads, &weights, &threads);
  Search& search = idle_search(capsule);
  size_t rows = search.rows.size(), sentences = search.sources.size(), width = search.stack->width;
  Array<float> x(given, {rows, kAny, width}), y(output, {rows, kAny, width}, kWritten);
  Array<int64_t> gaps(given_gaps, {sentences}, kOptional), waits(given_waits, {sentences}, kOptional);
  Array<int64_t> heads(given_heads, {kAny, 2});
  Array<float> attention(weights, {heads.size(0), rows, kAny, search.length}, kWritten);
  require(attention.size(2) <= y.size(1) && y.size(1) <= x.size(1), "more columns are wanted than are given");
  require(gaps.is_below(x.size(1) + 1), "a gap is longer than its row");
  Pass pass = {x.data, x.size(1), gaps.data, waits.data, y.data, y.size(1),
               heads.data, heads.size(0), attention.data, attention.size(2)};
  Unlocked unlocked(threads, &search);
  search.advance(pass, threads);
}

void select_beams(PyObject* arguments) {
  PyObject *capsule, *given_sentences, *given_beams;
  parse(arguments, "OOO", &capsule, &given_sentences, &given_beams);
  Search& search = idle_search(capsule);
  Array<int64_t> sentences(given_sentences, {kAny}), beams(given_beams, {sentences.size(0), kAny});
  require(beams.view.len > 0, "a search needs a beam");
  require(sentences.is_below(search.sources.size()) && beams.is_below(search.beams), "there is no such beam");
  search.select(sentences.data, sentences.size(0), beams.data, beams.size(1));
}

void retract(PyObject* arguments) {
  PyObject *capsule, *given;
  parse(arguments, "OO", &capsule, &given);
  auto& rows = idle_search(capsule).rows;
  Array<int64_t> counts(given, {rows.size()});
  for (size_t n = 0; n < rows.size(); n++) require(size_t(counts.data[n]) <= rows[n].size(), "a row has too few tokens");
  for (size_t n = 0; n < rows.size(); n++) rows[n].resize(rows[n].size() - counts.data[n]);
}

void best(PyObject* arguments) {
  PyObject *given, *output;
  const char* most;
  int threads;
  parse(arguments, "OOsi", &given, &output, &most, &threads);
  Array<float> x(given, {kAny, kAny});
  Array<int64_t> places(output, {x.size(0), kAny}, kWritten);
  size_t width = x.size(1), count = places.size(1);
  require(count > 0 && count <= width, "a row has too few values");
  const Kernels& kernels = kernels_for(most);
  Unlocked unlocked(threads);
  parallel(x.size(0), x.size(0) * width, threads,
           [&](size_t n) { kernels.best(x.data + n * width, width, count, places.data + n * count); });
}

PyObject* work(PyObject*) { return Py_BuildValue("nn", Py_ssize_t(bytes_read), Py_ssize_t(products_made)); }

// Offers a function to Python, with its exceptions as Python's.
template <auto kFunction>
PyObject* offered(PyObject*, PyObject* arguments) {
  try {
    if constexpr (!std::is_void_v<decltype(kFunction(arguments))>) return kFunction(arguments);
    kFunction(arguments);
    Py_RETURN_NONE;
  } catch (const PythonError&) {
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  }
  return nullptr;
}

PyMethodDef methods[] = {
    {"instructions", offered<instructions>, METH_VARARGS, "(most): the instruction set that is used, up to `most`"},
    {"matrix", offered<matrix>, METH_VARARGS, "(weight, bias, storage, most): a linear layer"},
    {"multiply", offered<multiply>, METH_VARARGS, "(matrix, x, y, threads): write its output for x into y"},
    {"stack", offered<stack>, METH_VARARGS, "(parts, last norm, bias, most): an encoder or a decoder"},
    {"encode", offered<run_encoder>, METH_VARARGS, "(stack, x, padding, one_way, threads): encode x in place"},
    {"start", offered<start>, METH_VARARGS, "(stack, source, padding, threads): a search"},
    {"advance", offered<advance>, METH_VARARGS, "(search, x, gaps, waits, y, heads, attention, threads): run a pass"},
    {"select", offered<select_beams>, METH_VARARGS, "(search, sentences, beams): keep only these"},
    {"retract", offered<retract>, METH_VARARGS, "(search, counts): forget so many of each row's last tokens"},
    {"best", offered<best>, METH_VARARGS, "(x, places, most, threads): write the places of each row's largest values"},
    {"work", offered<work>, METH_VARARGS, "(): the bytes of weights read, and the products made with them, so far"},
    {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", "Runs a Transformer's layers on a CPU.", -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&definition); }
