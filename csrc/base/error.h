// The ways in which a run can fail, and the helpers that word them.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace ep {

// Only a Fault lets ONNX Runtime go on with the CPU provider.
enum class Cause { InvalidInput, OutOfMemory, Fault };

struct Error : std::runtime_error {
  Error(Cause why, const std::string& message, bool names_node = false)
      : std::runtime_error(message), cause(why), located(names_node) {}
  Cause cause;
  bool located;
};

std::string text(const std::vector<int64_t>& dims);
inline std::string text(std::string_view part) { return std::string(part); }
template <class Number>
  requires std::is_arithmetic_v<Number>
std::string text(Number part) {
  return std::to_string(part);
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Cause cause, const Parts&... parts) {
  std::string message;
  ((message += text(parts)), ...);
  throw Error(cause, message);
}

// Checks the user's model or inputs.
template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) [[unlikely]] {
    fail(Cause::InvalidInput, parts...);
  }
}

// Checks our own work.
template <class... Parts>
void ensure(bool holds, const Parts&... parts) {
  if (!holds) [[unlikely]] {
    fail(Cause::Fault, "internal error: ", parts...);
  }
}

// The exception in flight, whatever its type.
Error current_error();

// Throws the exception in flight again, with `node` before it and `detail` after it, unless it
// names a node already.
[[noreturn]] void blame(const std::string& node, const std::string& detail = "");

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result;
  require(!__builtin_mul_overflow(a, b, &result), "impossible size: ", a, " * ", b, " overflows");
  return result;
}

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t result;
  require(!__builtin_add_overflow(a, b, &result), "impossible size: ", a, " + ", b, " overflows");
  return result;
}

}  // namespace ep
