#include "python/interruption.h"

#include <csignal>

namespace py = pybind11;

namespace ep {
namespace {

thread_local InterruptionScope* innermost = nullptr;

// A stand-in may outlive its scope, in a forked child or in the hands of a handler that saved it.
py::object stand_in_for(const py::object& handler) {
  return py::cpp_function([handler](const py::args& arguments) {
    try {
      handler(*arguments);
    } catch (const py::error_already_set& error) {
      if (!innermost) throw;
      innermost->interrupt(error);
      PyErr_SetNone(PyExc_KeyboardInterrupt);
      throw py::error_already_set();
    }
  });
}

// Changes Python's handler alone. The process's own may have flags, or belong to another library.
void set_handler(const py::object& signals, int signal, const py::object& handler) {
  struct sigaction action;
  sigaction(signal, nullptr, &action);
  signals.attr("signal")(signal, handler);
  sigaction(signal, &action, nullptr);
}

// Tracebacks, and exceptions that we were handling, lead to arrays that ONNX Runtime only lent us.
void detach_from_our_frames(py::object exception) {
  for (py::set seen; exception && !seen.contains(py::int_(uintptr_t(exception.ptr())));) {
    seen.add(py::int_(uintptr_t(exception.ptr())));
    PyException_SetTraceback(exception.ptr(), Py_None);
    PyException_SetContext(exception.ptr(), nullptr);
    exception = py::reinterpret_steal<py::object>(PyException_GetCause(exception.ptr()));
  }
}

struct Delivery {
  py::object exception, frame;
  Py_tracefunc earlier_tracer;  // a debugger's, say
  py::object earlier_argument;
};

// ONNX Runtime makes an exception of its own from our status. Only a trace function can replace
// that before an `except` clause sees it; a pending call would come too late.
int deliver(PyObject* capsule, PyFrameObject* frame, int, PyObject*) {
  const auto& pending = *static_cast<Delivery*>(PyCapsule_GetPointer(capsule, nullptr));
  if (reinterpret_cast<PyObject*>(frame) != pending.frame.ptr()) return 0;
  const Delivery delivery = pending;  // the capsule goes with this tracer
  PyEval_SetTrace(delivery.earlier_tracer, delivery.earlier_argument.ptr());
  PyErr_Restore(py::type::of(delivery.exception).release().ptr(),
                delivery.exception.inc_ref().ptr(), nullptr);
  return -1;
}

}  // namespace

InterruptionScope::InterruptionScope() : outer_(innermost) {
  try {
    divert_handlers();
  } catch (const py::error_already_set& error) {
    // Python sets handlers, and runs them, on the main thread alone. It refuses any other with an
    // error that, unlike a handler's, has passed through no frame.
    if (!error.matches(PyExc_ValueError) || error.trace()) interrupt(error);
  }
  innermost = this;
}

InterruptionScope::~InterruptionScope() {
  try {
    if (exception_) py::module_::import("onnxruntime_ep_onednn.host").attr("forbid_retry")();
  } catch (const std::exception&) {  // a second interruption
  }
  try {
    for (const Diversion& diversion : diversions_) restore_handler(diversion);
    if (exception_) hand_over();
  } catch (const std::exception&) {  // no memory; ONNX Runtime still raises for our status
  }
  innermost = outer_;
}

bool InterruptionScope::interrupted() const {
  return exception_ || PyThreadState_Get()->c_tracefunc == deliver;
}

void InterruptionScope::interrupt(const py::error_already_set& error) {
  if (!interrupted()) exception_ = error.value();
}

void InterruptionScope::divert_handlers() {
  // `signal` wraps these functions in Python code, amid which a handler could run.
  signals_ = py::module_::import("_signal");
  const py::object get_handler = signals_.attr("getsignal");
  for (int signal = 1; signal < NSIG; ++signal) {
    const py::object handler = get_handler(signal);
    if (!PyCallable_Check(handler.ptr())) continue;
    diversions_.push_back({signal, handler, stand_in_for(handler)});
    set_handler(signals_, signal, diversions_.back().stand_in);
  }
}

void InterruptionScope::restore_handler(const Diversion& diversion) {
  // Setting a handler first runs those that are due, and fails if one raises.
  for (int attempt = 0; attempt < NSIG; ++attempt) {
    try {
      if (!signals_.attr("getsignal")(diversion.signal).is(diversion.stand_in)) return;
      set_handler(signals_, diversion.signal, diversion.handler);
    } catch (const py::error_already_set& error) {
      interrupt(error);
    }
  }
}

void InterruptionScope::hand_over() {
  const PyThreadState* thread = PyThreadState_Get();
  const auto caller = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  if (!caller || thread->tracing) return;  // a thread of ONNX Runtime's, or a debugger's prompt
  detach_from_our_frames(exception_);
  const py::capsule delivery(
      new Delivery{exception_, py::reinterpret_borrow<py::object>(caller), thread->c_tracefunc,
                   py::reinterpret_borrow<py::object>(thread->c_traceobj)},
      [](void* pointer) { delete static_cast<Delivery*>(pointer); });
  PyEval_SetTrace(deliver, delivery.ptr());
}

}  // namespace ep
