// The Python module `_native`, which native.py wraps. It takes NumPy arrays, so one build serves every torch.
// All of the work is compiled once for each instruction set, and each that the CPU has is offered under torch's name.

#include <Python.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <memory>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#ifndef SHARED_PAGES
#define SHARED_PAGES 16  // with 0, each matrix has its own memory, whose bounds a sanitiser can watch
#endif
#define INLINE inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

struct PythonError {};  // Python's own exception has been set

template <class T>
T checked(T result) { return PyErr_Occurred() ? throw PythonError() : result; }

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <class T>
PyObject* wrap(std::shared_ptr<T> object) {
  auto release = [](PyObject* capsule) { delete (std::shared_ptr<T>*)PyCapsule_GetPointer(capsule, typeid(T).name()); };
  return PyCapsule_New(new std::shared_ptr<T>(object), typeid(T).name(), release);
}

// Hands out the items of a tuple, one after another.
struct Arguments {
  PyObject* tuple;
  Py_ssize_t taken = 0;

  PyObject* next() { return checked(PyTuple_GetItem(tuple, taken++)); }
  bool skips_none() { return next() == Py_None || (taken--, false); }
  size_t integer() { return checked(PyLong_AsSize_t(next())); }
  double number() { return checked(PyFloat_AsDouble(next())); }
  template <class T>
  std::shared_ptr<T> object() { return *(std::shared_ptr<T>*)checked(PyCapsule_GetPointer(next(), typeid(T).name())); }
};

constexpr size_t kAny = SIZE_MAX;
enum Use { kRead, kWritten, kOptional };

// The next argument, as a contiguous array of a shape in which `kAny` leaves a size open. An optional one may be None.
template <class T>
struct Array {
  struct View : Py_buffer {
    ~View() { PyBuffer_Release(this); }
  } view{};
  T* data = nullptr;

  Array(Arguments& in, std::initializer_list<size_t> shape, Use use = kRead) {
    if (use == kOptional && in.skips_none()) return;
    checked(PyObject_GetBuffer(in.next(), &view, PyBUF_FORMAT | (use == kWritten ? PyBUF_CONTIG : PyBUF_CONTIG_RO)));
    const char* formats = sizeof(T) == 1 ? "?" : sizeof(T) == 2 ? "e" : sizeof(T) == 4 ? "f" : "lq";
    require(view.itemsize == sizeof(T) && std::strchr(formats, *view.format), "wrong array type");
    auto fits = [](size_t wanted, size_t size) { return size == wanted || wanted == kAny; };
    require(std::equal(shape.begin(), shape.end(), view.shape, view.shape + view.ndim, fits), "wrong array shape");
    data = (T*)view.buf;
  }
  Array(const Array&) = delete;

  size_t size(size_t axis) const { return view.shape[axis]; }
  T* begin() const { return data; }
  T* end() const { return data + view.len / sizeof(T); }
  std::vector<T> copy() const { return {begin(), end()}; }
  bool is_below(size_t limit) const { return std::all_of(begin(), end(), [&](size_t value) { return value < limit; }); }
};

// Takes the number of threads, and lets Python's other threads run while it lives. Meanwhile `is_busy` is set.
struct Unlocked {
  int threads;
  bool* is_busy;
  PyThreadState* state;

  explicit Unlocked(Arguments& in, bool* is_busy = nullptr) : threads(in.integer()), is_busy(is_busy) {
    require(threads > 0, "there must be a thread");
    if (is_busy) *is_busy = true;
    state = PyEval_SaveThread();
  }
  ~Unlocked() noexcept(false) {  // Python ends a daemon thread in here, by unwinding its stack
    PyEval_RestoreThread(state);
    if (is_busy) *is_busy = false;
  }
};

// Offers a function to Python, with its exceptions as Python's.
template <auto kFunction>
PyMethodDef offer(const char* name, const char* description) {
  auto call = [](PyObject*, PyObject* tuple) -> PyObject* {
    try {
      Arguments in{tuple};
      if constexpr (std::is_void_v<decltype(kFunction(in))>) return kFunction(in), Py_NewRef(Py_None);
      else return kFunction(in);
    } catch (const PythonError&) {
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      PyErr_SetString(PyExc_ValueError, error.what());
    }
    return nullptr;
  };
  return {name, call, METH_VARARGS, description};
}

namespace portable {
#define LANES 4
#include "functions.h"
}

#ifdef __x86_64__
#include <immintrin.h>
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
namespace avx2 {
#define LANES 8
#include "functions.h"
}

#pragma GCC target("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
namespace avx512 {
#define LANES 16
#include "functions.h"
}
#pragma GCC pop_options
#endif

PyMODINIT_FUNC PyInit__native() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", "Runs a Transformer's layers on a CPU.", -1};
  PyObject* module = PyModule_Create(&definition);
  auto add = [&](const char* name, PyMethodDef* functions) {
    PyObject* set = module ? PyModule_New(name) : nullptr;
    if (!set || PyModule_AddFunctions(set, functions) || PyModule_AddObject(module, name, set)) Py_CLEAR(module);
  };
  add("DEFAULT", portable::functions);
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) add("AVX2", avx2::functions);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni")) add("AVX512", avx512::functions);
#endif
  return module;
}
