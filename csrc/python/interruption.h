// Carries the exception of a signal handler past our Python and ONNX Runtime, to their caller.
#pragma once

#include <pybind11/pybind11.h>

#include <vector>

namespace ep {

// Lives for one call from ONNX Runtime into our Python, and needs the GIL.
//
// Meanwhile, whatever a signal handler raises is put aside, and a KeyboardInterrupt unwinds our
// code in its place, so that no `except Exception` takes it for a fault. At the end, it is set to
// be raised in the frame that called ONNX Runtime, whether that call then fails or returns.
class InterruptionScope {
 public:
  InterruptionScope();
  InterruptionScope(const InterruptionScope&) = delete;
  ~InterruptionScope();

  // True in a later scope too, until the exception has been raised.
  bool interrupted() const;
  // The first exception is the one that counts.
  void interrupt(const pybind11::error_already_set& error);

 private:
  struct Diversion {
    int signal;
    pybind11::object handler, stand_in;
  };

  void divert_handlers();
  void restore_handler(const Diversion& diversion);
  void hand_over();

  InterruptionScope* outer_;
  pybind11::object signals_, exception_;
  std::vector<Diversion> diversions_;
};

}  // namespace ep
