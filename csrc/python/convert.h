// Conversions between Python objects and the runtime's data. All need the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "kernels/load.h"
#include "plugin/backend.h"

namespace ep {

namespace py = pybind11;

// NumPy has no bfloat16, which therefore shows as uint16.
py::dtype numpy_type(DType type);
// A read-only array on the borrowed memory.
py::array view_of(const BorrowedTensor& tensor);
// A model's names need not be UTF-8.
py::str decoded(const std::string& bytes);

// An `onnxruntime_ep_onednn.graph.Graph`.
py::object graph_to_python(const GraphInfo& graph);

// From an `onnxruntime_ep_onednn.program.Program`, whose arrays it borrows until it is loaded.
Program program_from_python(const py::handle& program);

// From now on models are lowered in this process.
void become_the_host();

void bind_signatures(py::module_& module);
void bind_testing(py::module_& module);
// Applies what a test or the benchmark has asked for.
void apply_overrides(LoadOptions& options);

}  // namespace ep
