// The program that has loaded the plugin. As it stands here, that is not Python.
#pragma once

#include "kernels/load.h"
#include "plugin/backend.h"

namespace ep {

// A model that needs lowering cannot be lowered.
struct NoPython : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class Host {
 public:
  // What ONNX Runtime does not show a plugin of the session that is being created.
  struct SessionFacts {
    int threads = 0;  // 0 if they are not known
    bool has_arena = true, has_extended_optimisations = true;
  };

  static Host& current();
  // The extension does so when it is imported. The host must never be destroyed.
  static void replace_with(Host& host);

  virtual SessionFacts session_facts() { return {}; }
  virtual std::unique_ptr<Backend> open_backend(const Backend::Settings& settings);
  virtual void adjust(LoadOptions&) {}
  // To standard error.
  virtual void print(const std::string& text);
  // Each message is shown once.
  void warn(const std::string& message);

 protected:
  virtual void show_warning(const std::string& text);
};

}  // namespace ep
