// The provider's options: from the session's configuration, or else from ORT_DNNL_* variables.
#pragma once

#include <variant>

#include "program/description.h"

namespace ep {

class Options {
 public:
  using Value = std::variant<bool, int64_t, std::string, Names>;

  // Throws, naming the cause, for an unknown option or a bad value.
  static Options read(const Entries& configuration);
  // From what `given` returned, perhaps in another release.
  explicit Options(const Entries& given = {});

  // The text of those that were set, by name.
  const Entries& given() const { return given_; }
  // The same for those alone that shape a Program.
  Entries shaping() const;
  // Takes those from a compiled model, and returns the names of the options that no longer act.
  Names fix(const Entries& stored);
  void set_default(const std::string& name, Value value);

  const std::map<std::string, Value>& values() const { return values_; }
  bool flag(const std::string& name) const { return std::get<bool>(values_.at(name)); }
  int64_t count(const std::string& name) const { return std::get<int64_t>(values_.at(name)); }
  const std::string& word(const std::string& name) const {
    return std::get<std::string>(values_.at(name));
  }
  const Names& names(const std::string& name) const { return std::get<Names>(values_.at(name)); }

 private:
  void set(const std::string& name, const std::string& text, const std::string& source);

  Entries given_;
  std::map<std::string, Value> values_;
};

}  // namespace ep
