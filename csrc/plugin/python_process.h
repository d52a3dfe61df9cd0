// Finds the Python that has the package, and runs it as a child.
#pragma once

#include "base/files.h"

namespace ep {

// Where the plugin library is, as the first call finds it.
const std::filesystem::path& library_path();

class PythonProcess {
 public:
  // Returns once the child has greeted, or else throws NoPython.
  PythonProcess();
  PythonProcess(const PythonProcess&) = delete;
  ~PythonProcess();

  int socket() const { return socket_; }
  // What it has printed since the last call.
  std::string take_output();

 private:
  explicit PythonProcess(std::pair<Descriptor, Descriptor> sockets);

  void start(const std::filesystem::path& python);
  void await_greeting();

  Descriptor socket_, its_socket_, output_;
  int64_t taken_ = 0;
  int id_ = 0;
};

}  // namespace ep
